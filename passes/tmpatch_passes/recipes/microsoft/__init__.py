"""Recipes for onnxruntime's own ops."""
