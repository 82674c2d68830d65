"""The built-in patterns, one fusion a file. None runs unless a target lists it, or its flag is named."""

from tmpatch_passes.patterns.attention import fuse_attention
from tmpatch_passes.patterns.convolution import fold_add, fold_batch_norm, fold_mul
from tmpatch_passes.patterns.gelu import fuse_gelu
from tmpatch_passes.patterns.group_norm import fuse_group_norm
from tmpatch_passes.patterns.hard_swish import fuse_hard_sigmoid, fuse_hard_swish
from tmpatch_passes.patterns.log_softmax import fuse_log_softmax
from tmpatch_passes.patterns.normalization import fuse_layer_norm, fuse_rms_norm
from tmpatch_passes.patterns.qdq import fuse_qdq
from tmpatch_passes.patterns.silu import fuse_silu

# Patterns are tried in this order, and a layer norm holds an RMS norm.
FLOAT_FUSIONS = (
    fold_batch_norm,
    fold_mul,
    fold_add,
    fuse_gelu,
    fuse_silu,
    fuse_hard_swish,
    fuse_hard_sigmoid,
    fuse_layer_norm,
    fuse_rms_norm,
    fuse_group_norm,
    fuse_attention,
)
PATTERNS = (fuse_log_softmax, fuse_qdq, *FLOAT_FUSIONS)
