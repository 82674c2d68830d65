"""What stock gets wrong of onnxruntime's own ops."""

from tmpatch_passes.targets.linalg.trust.microsoft import (
    activations,
    alignment,
    attention,
    blockwise,
    delta_net,
    experts,
    generation,
    group_query_attention,
    images,
    integer_products,
    normalization,
    products,
    qlinear,
    rotary,
    sparse_attention,
    standardized,
)
