"""How this target wants single ops written."""

from tmpatch_passes.targets.dataflow.spellings import (
    assumptions,
    constants,
    control_flow,
    declared,
    elementwise,
    ordering,
    quantization,
    reductions,
    regions,
    sizes,
    slicing,
    windows,
)
