"""Rewrite patterns that make ONNX models lower through unmodified torch-mlir, and give the right numbers."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the commands can catch Ctrl-C before MLIR and NumPy load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
