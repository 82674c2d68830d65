"""TOSA, by torch-mlir."""

from tmpatch_passes.targets.tosa import spellings, trust
from tmpatch_passes.targets.tosa.target import tosa

__all__ = ["tosa"]
