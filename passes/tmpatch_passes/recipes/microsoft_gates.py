"""onnxruntime's fused gates."""

from __future__ import annotations

import numpy as np

from tmpatch.diagnose.sweep import Draw, recipe
from tmpatch_passes.recipes.contrib import CONTRIB, float_type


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


@recipe("GatedRMSNorm", **CONTRIB)
def gated_rms_norm(d: Draw) -> None:
    width, dtype = d.integer(1, 5), float_type(d, bfloat16=True)
    shape = [*d.shape(0, 3), width * d.integer(1, 3)]
    d.node(
        d.values(shape, dtype),
        d.values([width], dtype),
        d.values(shape, dtype),
        activation=d.pick(None, "silu", "swish", "sigmoid"),
        epsilon=d.pick(None, 1e-6, 0.1),
    )
