"""ONNX's Gradient, and the ops of onnxruntime-training's graphs. `g` is the gradient of a forward op's result."""

from tmpatch_passes.training import (
    elementwise,
    gradient,
    indexing,
    losses,
    normalization,
    optimizers,
    recurrent,
    windows,
)

RULE_SETS = (
    gradient.rules,
    elementwise.rules,
    indexing.rules,
    losses.rules,
    normalization.rules,
    optimizers.rules,
    recurrent.rules,
    windows.rules,
)
