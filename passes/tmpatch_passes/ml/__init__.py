"""Classical machine learning, in the domain ai.onnx.ml."""
