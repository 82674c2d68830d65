"""Forms that are no more right than the `iree` target's, but that IREE runs faster on a CPU."""

from tmpatch_passes.targets.iree_cpu import spellings, trust
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

__all__ = ["iree_cpu"]
