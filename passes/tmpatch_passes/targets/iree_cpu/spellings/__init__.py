"""The ops that have a kernel of their own."""

from tmpatch_passes.targets.iree_cpu.spellings import (
    arithmetic,
    attention,
    bits,
    blockwise,
    convolution,
    moves,
    normalization,
    pooling,
    products,
    recurrent,
    selection,
)
