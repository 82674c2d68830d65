"""IREE on a CPU, with kernels of our own for the ops that take the time."""

from tmpatch_passes.targets.iree_cpu import spellings
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

__all__ = ["iree_cpu"]
