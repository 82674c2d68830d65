"""From an ONNX model to answers under IREE: `compile`, `Session` and `bench`."""
