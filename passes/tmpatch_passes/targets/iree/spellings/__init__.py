"""How this target wants single ops written."""

from tmpatch_passes.targets.iree.spellings import (
    blockwise,
    control_flow,
    layout,
    math_functions,
    normalization,
    recurrent,
    scatter,
    selection,
    signals,
    strided_slices,
    trigonometry,
)
