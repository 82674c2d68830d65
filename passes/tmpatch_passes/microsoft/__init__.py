"""The contrib ops of onnxruntime, in the domain com.microsoft."""

from tmpatch_passes.microsoft import (
    activations,
    attention,
    blockwise,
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

RULE_SETS = (
    activations.rules,
    attention.rules,
    blockwise.rules,
    experts.rules,
    generation.rules,
    group_query_attention.rules,
    images.rules,
    integer_products.rules,
    normalization.rules,
    normalization.quantized_rules,
    products.rules,
    qlinear.rules,
    rotary.rules,
    sparse_attention.rules,
    standardized.rules,
)
