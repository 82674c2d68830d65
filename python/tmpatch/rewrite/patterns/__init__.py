"""Patterns: what several ONNX ops mean together."""
