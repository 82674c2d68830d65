"""IREE, which lowers ONNX ops with a torch-mlir of its own."""

from tmpatch_passes.targets.iree import (  # noqa: F401  (each fills the target in)
    blockwise,
    flow_spellings,
    math_functions,
    normalization,
    padding,
    recurrent,
    reshaping,
    scatter,
    selection,
    signals,
    speed,
    spellings,
    strided_slices,
    uniform_tables,
    windows,
)
from tmpatch_passes.targets.iree.target import default, iree

__all__ = ["default", "iree"]
