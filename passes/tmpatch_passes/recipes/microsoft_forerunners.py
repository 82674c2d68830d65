"""Contrib ops that the standard has since taken in, under the same name."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from tmpatch.diagnose.sweep import PLAIN, Draw, recipe, type_code
from tmpatch_passes.recipes.contrib import CONTRIB, float_type
from tmpatch_passes.recipes.quantization import codes, scales

_CODES = [np.dtype(t) for t in (np.uint8, np.int8, np.uint16, np.int16, ml_dtypes.uint4, ml_dtypes.int4)]


def _at_any_opset(d: Draw) -> None:
    """Stock goes by the standard's opset, which may be older than the standard's op."""
    d.opsets[""] = d.pick(10, 13, 17, 21)


def _granularity(d: Draw, shape: list[int]) -> tuple[list[int], int | None]:
    """The scale's shape, and the axis."""
    if not shape or d.chance(0.4):
        return d.pick([], [], [1]), None
    axis = d.integer(-len(shape), len(shape) - 1)
    return [shape[axis]], axis


@recipe("QuantizeLinear", **CONTRIB)
def quantize(d: Draw) -> None:
    shape, real, target = d.shape(), float_type(d), d.pick(*_CODES)
    each, axis = _granularity(d, shape)
    if target in PLAIN:
        _at_any_opset(d)
    y = d.node(
        d.values(shape, real, *d.pick((-3, 3), (-40, 40))),
        d.parameter(scales(d, each, real)),
        d.maybe(codes(d, each, target), 0.5 if target == np.uint8 else 1),
        axis=axis,
    )
    if target not in PLAIN:
        d.node(y, op="Cast", to=type_code(np.float32))


@recipe("DequantizeLinear", **CONTRIB)
def dequantize(d: Draw) -> None:
    shape, source = d.sometimes_large(d.shape()), d.pick(*_CODES, np.dtype(np.int32))
    each, axis = _granularity(d, shape)
    if source in PLAIN:
        _at_any_opset(d)
    zero = np.zeros(each, source) if source == np.int32 else codes(d, each, source)
    scale = d.parameter(scales(d, each, float_type(d), -8, -5))
    d.node(codes(d, shape, source), scale, d.maybe(zero, 0.7), axis=axis)


@recipe("Trilu", **CONTRIB)
def trilu(d: Draw) -> None:
    _at_any_opset(d)
    x, k, upper = d.awkward(d.shape(2), d.pick(*PLAIN)), d.maybe(d.integer(-5, 5), 0.7), d.flag()
    d.node(x, None if k is None else d.parameter(np.full(d.pick([], [1]), k)), upper=upper)
    if x.dtype.name not in ("float32", "float64", "int64"):  # onnxruntime has no kernel for the others.
        d.expect((np.tril if upper == 0 else np.triu)(x, k or 0))


@recipe("GatherND", **CONTRIB)
def gather_nd(d: Draw) -> None:
    _at_any_opset(d)
    shape, outer, index = d.shape(1, 4, empty=False), d.shape(0, 2), d.pick(np.int32, np.int64)
    indices = np.stack([d.indices(outer, size, index) for size in shape[: d.integer(1, len(shape))]], -1)
    data = d.awkward(shape, d.pick(*(dtype for dtype in PLAIN if dtype.name != "bfloat16")))
    d.node(data, d.parameter(indices))  # The last dim of the indices decides the result's rank.


@recipe("Range", **CONTRIB)
def range_(d: Draw) -> None:
    _at_any_opset(d)
    dtype = np.dtype(d.pick(np.float32, np.float64, np.int16, np.int32, np.int64))
    delta = d.maybe(d.pick(1, 2, 3, -1, -2) * (d.pick(1, 0.25) if dtype.kind == "f" else 1), 0.7)
    start = d.integer(-5, 5)
    limit = start + math.copysign(1, delta or 1) * d.integer(-2, 9)
    d.node(*(d.parameter(np.full(d.pick([], [1]), x, dtype)) for x in (start, limit, delta) if x is not None))


@recipe("GridSample", **CONTRIB)
def grid_sample(d: Draw) -> None:
    _at_any_opset(d)
    batch, reach, dtype = d.integer(1, 2), d.pick(1, 1.5, 6), d.pick(float_type(d), np.dtype(np.float64))
    d.node(
        d.values([batch, d.integer(1, 2), *d.integers(2, 1, 4)], dtype, -1, 1),
        d.rng.uniform(-reach, reach, [batch, *d.integers(2, 1, 3), 2]).astype(dtype),
        mode=d.pick(None, "nearest", "bilinear", "bicubic"),
        padding_mode=d.pick(None, "zeros", "border", "reflection"),
        align_corners=d.flag(),
    )
    d.widen(np.float64)
