"""How this target wants single ops written."""

from tmpatch_passes.targets.iree_cpu.spellings import convolution, normalization, products
