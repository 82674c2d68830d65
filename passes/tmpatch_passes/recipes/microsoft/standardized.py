"""Contrib ops that the standard has since taken in, under the same name."""

from __future__ import annotations

import math

import numpy as np

from tmpatch.testing import PLAIN, Draw, recipe
from tmpatch_passes.recipes.lib.contrib import CONTRIB, at_any_opset, float_type


@recipe("Trilu", **CONTRIB)
def trilu(d: Draw) -> None:
    at_any_opset(d)
    x, k, upper = d.awkward(d.shape(2), d.pick(*PLAIN)), d.maybe(d.integer(-5, 5), 0.7), d.flag()
    d.node(x, None if k is None else d.parameter(np.full(d.pick([], [1]), k)), upper=upper)
    if x.dtype.name not in ("float32", "float64", "int64"):  # onnxruntime has no kernel for the others.
        d.expect((np.tril if upper == 0 else np.triu)(x, k or 0))


@recipe("GatherND", **CONTRIB)
def gather_nd(d: Draw) -> None:
    at_any_opset(d)
    shape, outer, index = d.shape(1, 4, empty=False), d.shape(0, 2), d.pick(np.int32, np.int64)
    indices = np.stack([d.indices(outer, size, index) for size in shape[: d.integer(1, len(shape))]], -1)
    data = d.awkward(shape, d.pick(*(dtype for dtype in PLAIN if dtype.name != "bfloat16")))
    d.node(data, d.parameter(indices))  # The last dim of the indices decides the result's rank.


@recipe("Range", **CONTRIB)
def range_(d: Draw) -> None:
    at_any_opset(d)
    dtype = np.dtype(d.pick(np.float32, np.float64, np.int16, np.int32, np.int64))
    delta = d.maybe(d.pick(1, 2, 3, -1, -2) * (d.pick(1, 0.25) if dtype.kind == "f" else 1), 0.7)
    start = d.integer(-5, 5)
    limit = start + math.copysign(1, delta or 1) * d.integer(-2, 9)
    d.node(*(d.parameter(np.full(d.pick([], [1]), x, dtype)) for x in (start, limit, delta) if x is not None))


@recipe("GridSample", **CONTRIB)
def grid_sample(d: Draw) -> None:
    at_any_opset(d)
    batch, reach, dtype = d.integer(1, 2), d.pick(1, 1.5, 6), d.pick(float_type(d), np.dtype(np.float64))
    d.node(
        d.values([batch, d.integer(1, 2), *d.integers(2, 1, 4)], dtype, -1, 1),
        d.rng.uniform(-reach, reach, [batch, *d.integers(2, 1, 3), 2]).astype(dtype),
        mode=d.pick(None, "nearest", "bilinear", "bicubic"),
        padding_mode=d.pick(None, "zeros", "border", "reflection"),
        align_corners=d.flag(),
    )
    d.widen(np.float64)


@recipe("CausalConvWithState", **CONTRIB)
def causal_conv_of_onnxruntime(d: Draw) -> None:
    batch, channels, length, kernel = d.integers(4, 1, 4)
    dilation, dtype, is_last = d.pick(None, 2), float_type(d), d.flag()

    def signal(samples: int) -> np.ndarray:
        return d.values([batch, samples, channels] if is_last else [batch, channels, samples], dtype, -1, 1)

    d.results(
        signal(length),
        d.values([channels, 1, kernel], dtype, -1, 1),
        d.maybe(d.values([channels], dtype)),
        d.maybe(signal((kernel - 1) * (dilation or 1))),
        outputs=2,
        activation=d.pick(None, "silu"),
        dilation=dilation,
        channels_last=is_last,
    )
