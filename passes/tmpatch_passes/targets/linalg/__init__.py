"""torch-mlir's own way to linalg. What it says of stock's ONNX converters holds for every other target too."""

from tmpatch_passes.targets.linalg import spellings, trust
from tmpatch_passes.targets.linalg.target import linalg

__all__ = ["linalg"]
