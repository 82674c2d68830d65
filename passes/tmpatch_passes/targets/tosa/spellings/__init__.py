"""How this target wants single ops written."""

from tmpatch_passes.targets.tosa.spellings import (
    casts,
    elementwise,
    layout,
    quantization,
    reductions,
    windows,
)
