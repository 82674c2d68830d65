"""How this target wants single ops written."""

from tmpatch_passes.targets.linalg.spellings import quantization, substitutes
