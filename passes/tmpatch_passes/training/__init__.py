"""ONNX's Gradient, and the ops of onnxruntime-training's graphs."""

from tmpatch_passes.training import gradient

RULE_SETS = (gradient.rules,)
