"""How this target wants single ops written."""

from tmpatch_passes.targets.tosa.spellings import (
    casts,
    division,
    elementwise,
    layout,
    quantization,
    reductions,
    windows,
)
