"""onnxruntime's Gelu family, and its other fused elementwise ops."""

import math

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import contrib, drawn, floats

X, BIAS = floats(2, 3, 4), floats(4)


def gelu(x):
    return (x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2).astype(x.dtype)


def test_drawn_forms():
    ops = "Gelu BiasGelu FastGelu QuickGelu"
    assert_all_match(drawn([f"com.microsoft.{op}" for op in ops.split()], 3))


def test_rarer_ops():
    assert_all_match(
        [
            contrib("ScaledSiLU", X, alpha=0.5, dynamic=True),
            contrib("GatedAdd", X, floats(2, 3, 4, seed=1), floats(2, 3, 1), dynamic=True),
            contrib("LinearAttentionGate", X, BIAS, floats(4, seed=1), X, outputs=2, dynamic=True),
        ]
    )


def test_ops_that_only_have_a_gpu_kernel():
    biased = X + BIAS
    assert_all_match(
        [
            contrib("BiasAdd", X, BIAS, X, expected=biased + X),
            contrib("BiasSplitGelu", X, BIAS, expected=biased[..., :2] * gelu(biased[..., 2:])),
        ]
    )
