"""IREE, which lowers ONNX ops with a torch-mlir of its own."""

from tmpatch_passes.targets.iree import flow_spellings, spellings  # noqa: F401
from tmpatch_passes.targets.iree.target import default, iree

__all__ = ["default", "iree"]
