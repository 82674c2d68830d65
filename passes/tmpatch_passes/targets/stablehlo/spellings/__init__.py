"""How this target wants single ops written."""

from tmpatch_passes.targets.stablehlo.spellings import elementwise, layout, loops, randomness
