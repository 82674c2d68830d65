"""onnxruntime's Gelu family, and its other fused elementwise ops.

Where onnxruntime has no CPU kernel, the answer follows the formula in the op's schema.
"""

from __future__ import annotations

import math

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.contrib import CONTRIB, float_type


@recipe("Gelu BiasGelu FastGelu QuickGelu", **CONTRIB)
def gelu_family(d: Draw) -> None:
    shape, dtype = d.integers(d.integer(1, 4), 1, 4), float_type(d)
    is_biased = d.op == "BiasGelu" or (d.op == "FastGelu" and d.chance())
    d.node(
        d.values(shape, dtype, -6, 6),
        d.values(shape[-1:], dtype) if is_biased else None,
        alpha=d.pick(None, 1.0, -0.5) if d.op == "QuickGelu" else None,
    )


@recipe("ScaledSiLU", widen=False, **CONTRIB)
def scaled_silu(d: Draw) -> None:
    scale = d.maybe(d.values([], float_type(d, bfloat16=True), -2, 2))
    d.node(d.values(d.shape(), float_type(d, bfloat16=True)), scale, alpha=d.pick(None, 0.5, -1.7))


@recipe("GatedAdd", widen=False, **CONTRIB)
def gated_add(d: Draw) -> None:
    shape, dtype = [*d.shape(0, 3), d.integer(1, 5)], float_type(d, bfloat16=True)
    x, y, gate = (d.values(each, dtype) for each in (shape, shape, [*shape[:-1], 1]))
    d.node(x, y, gate)
    if dtype.name == "bfloat16":  # onnxruntime has no kernel for it.
        d.expect(x + y * gate)


@recipe("LinearAttentionGate", **CONTRIB)
def linear_attention_gate(d: Draw) -> None:
    shape, dtype, has_beta = [*d.shape(2, 2), d.integer(1, 5)], float_type(d, bfloat16=True), d.chance()
    d.results(
        d.values(shape, dtype, *d.pick((-3, 3), (-100, 100))),
        d.values(shape[-1:], np.float32),
        d.values(shape[-1:], np.float32, -4, 0),
        d.values(shape, dtype, -9, 9) if has_beta else None,
        outputs=2 if has_beta and d.chance(0.8) else 1,
    )


@recipe("BiasAdd", **CONTRIB)
def bias_add(d: Draw) -> None:
    shape, dtype = d.shape(3, 3), float_type(d)
    x, bias, skip = (d.awkward(each, dtype) for each in (shape, shape[-1:], shape))
    d.node(x, bias, skip)
    d.expect((x.astype(np.float64) + bias + skip).astype(dtype))


@recipe("BiasSplitGelu", **CONTRIB)
def bias_split_gelu(d: Draw) -> None:
    shape, dtype = [*d.shape(2, 2), 2 * d.integer(1, 4)], float_type(d)
    x, bias = d.values(shape, dtype), d.values(shape[-1:], dtype)
    d.node(x, bias)
    left, right = np.split(x.astype(np.float64) + bias, 2, -1)
    d.expect((left * right * (1 + np.vectorize(math.erf, "d")(right / math.sqrt(2))) / 2).astype(dtype))
