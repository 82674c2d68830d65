"""Recipes for the ops of ai.onnx.ml."""
