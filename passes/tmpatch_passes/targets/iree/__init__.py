"""IREE, which lowers ONNX ops with a torch-mlir of its own. This target's IR suits any device, and linalg too."""

from tmpatch_passes.targets.iree import spellings, trust, witnesses
from tmpatch_passes.targets.iree.target import iree

__all__ = ["iree"]
