"""The typed builder, and ONNX nodes as they are seen in MLIR."""

# Tensor's methods and the modules that implement them import each other; this order works.
from tmpatch.ir import tensor

__all__ = ["tensor"]
