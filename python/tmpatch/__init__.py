"""Rewrite patterns that make ONNX models lower through unmodified torch-mlir."""
