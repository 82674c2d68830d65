"""Ops from codes to codes, as onnxruntime's quantiser writes them in its QOperator format.

Scales are powers of two, so that rounding is the same everywhere.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from tmpatch.testing import PLAIN, Draw, recipe, type_code
from tmpatch_passes.recipes.lib.contrib import (
    CONTRIB,
    at_any_opset,
    byte_type,
    float_type,
    held,
    images,
    nearest_codes,
    scale_and_zero,
)
from tmpatch_passes.recipes.lib.quantization import codes, granularity, scales
from tmpatch_passes.recipes.lib.windows import window

_CODES = [np.dtype(t) for t in (np.uint8, np.int8, np.uint16, np.int16, ml_dtypes.uint4, ml_dtypes.int4)]


@recipe("QuantizeLinear", **CONTRIB)
def quantize(d: Draw) -> None:
    shape, real, target = d.shape(), float_type(d), d.pick(*_CODES)
    each, named = granularity(d, shape)
    if target in PLAIN:
        at_any_opset(d)
    y = d.node(
        d.values(shape, real, *d.pick((-3, 3), (-40, 40))),
        d.parameter(scales(d, each, real)),
        d.maybe(codes(d, each, target), 0.5 if target == np.uint8 else 1),
        **named,
    )
    if target not in PLAIN:
        d.node(y, op="Cast", to=type_code(np.float32))


@recipe("DequantizeLinear", **CONTRIB)
def dequantize(d: Draw) -> None:
    shape, source = d.sometimes_large(d.shape()), d.pick(*_CODES, np.dtype(np.int32))
    each, named = granularity(d, shape)
    if source in PLAIN:
        at_any_opset(d)
    zero = np.zeros(each, source) if source == np.int32 else codes(d, each, source)
    scale = d.parameter(scales(d, each, float_type(d), -8, -5))
    d.node(codes(d, shape, source), scale, d.maybe(zero, 0.7), **named)


def _clear_of_ties(
    d: Draw, shape: list[int], dtype: np.dtype, steps: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Codes whose result does not hang on the last bits of an exponential."""
    while True:
        x = codes(d, shape, dtype)
        if not x.size or np.abs(steps(x.astype(np.float64)) % 1 - 0.5).min() > 1e-3:
            return x


@recipe("QLinearAdd QLinearMul", **CONTRIB)
def arithmetic(d: Draw) -> None:
    shape, dtype = d.shape(), byte_type(d)
    operands: list[Any] = []
    for _ in range(2):
        operands += [
            codes(d, d.broadcastable(shape), dtype),
            *scale_and_zero(d, dtype, optional=True, scalar=True),
        ]
    d.node(*operands, *scale_and_zero(d, dtype, -3, 0, optional=True, scalar=True))


@recipe("QLinearLeakyRelu", **CONTRIB)
def leaky_relu(d: Draw) -> None:
    dtype = byte_type(d)
    d.node(
        codes(d, d.sometimes_large(d.shape()), dtype),
        *scale_and_zero(d, dtype, optional=True),
        *scale_and_zero(d, dtype, optional=True),
        alpha=d.pick(None, 0.25, 0.0, -0.5, 2.0),
    )


@recipe("QLinearSigmoid", **CONTRIB)
def sigmoid(d: Draw) -> None:
    dtype = byte_type(d)
    scale, zero = scale_and_zero(d, dtype, -6, -3, optional=True)
    y_scale, y_zero = scale_and_zero(d, dtype, -8, -5, optional=True)
    x = _clear_of_ties(
        d, d.shape(), dtype, lambda x: 1 / (1 + np.exp((held(zero) - x) * held(scale))) / held(y_scale)
    )
    d.node(x, scale, zero, y_scale, y_zero)


@recipe("QLinearSoftmax", **CONTRIB)
def softmax(d: Draw) -> None:
    shape, dtype, opset = d.shape(1, 4), byte_type(d), d.pick(1, 11, 13, 13, 21)
    axis = d.maybe(d.axis(len(shape)), 0.8)
    first = (-1 if axis is None else axis) % len(shape)
    axes = tuple(range(first, len(shape))) if opset < 13 else (first,)
    scale, zero = scale_and_zero(d, dtype, -6, -3, optional=True)
    y_scale, y_zero = scale_and_zero(d, dtype, -8, -6)

    def steps(x: np.ndarray) -> np.ndarray:
        weights = np.exp(x * held(scale))
        return np.asarray(weights / weights.sum(axes, keepdims=True) / held(y_scale))

    d.node(_clear_of_ties(d, shape, dtype, steps), scale, zero, y_scale, y_zero, axis=axis, opset=opset)


@recipe("QLinearReduceMean", **CONTRIB)
def reduce_mean(d: Draw) -> None:
    """onnxruntime has no kernel for it."""
    shape, dtype, keepdims = d.shape(1, empty=False), byte_type(d), d.pick(0, 1)
    x, axes = codes(d, shape, dtype), d.axes(len(shape))
    (scale, zero), (y_scale, y_zero) = (scale_and_zero(d, dtype, optional=True) for _ in range(2))
    d.node(x, scale, zero, y_scale, y_zero, axes=axes, keepdims=keepdims)
    mean = ((x - held(zero)) * held(scale)).mean(tuple(axes), keepdims=bool(keepdims))
    d.expect(nearest_codes(mean / held(y_scale), y_zero, dtype))


@recipe("QLinearGlobalAveragePool", **CONTRIB)
def global_average_pool(d: Draw) -> None:
    dtype, is_last = byte_type(d), d.flag()
    x = images(d, d.shape(1, 3, empty=False), dtype, is_last)
    d.node(x, *scale_and_zero(d, dtype), *scale_and_zero(d, dtype), channels_last=is_last)


@recipe("QLinearAveragePool", **CONTRIB)
def average_pool(d: Draw) -> None:
    w, dtype, is_last = window(d), byte_type(d), d.flag()
    w.dilations = [1] * len(w.kernel)
    w.forbid_negative_pads()
    d.node(
        images(d, w.kernel if d.chance(0.15) else w.sizes, dtype, is_last),
        *scale_and_zero(d, dtype, optional=True, scalar=True),
        *scale_and_zero(d, dtype, optional=True, scalar=True),
        kernel_shape=w.kernel,
        channels_last=is_last,
        count_include_pad=d.flag(),
        ceil_mode=d.flag() if w.auto_pad in (None, "NOTSET") else None,
        **w.attributes,
    )


@recipe("QLinearConcat", **CONTRIB)
def concat(d: Draw) -> None:
    shape, dtype = d.shape(1, 4), byte_type(d)
    axis, result = d.axis(len(shape)), scale_and_zero(d, dtype)
    operands: list[Any] = []
    for _ in range(d.integer(1, 3)):
        shape[axis] = d.pick(0, 1, 1, 2, 2, 3, 4)
        operands += [codes(d, shape, dtype), *(result if d.chance(0.3) else scale_and_zero(d, dtype))]
    d.node(*result, *operands, axis=axis)


@recipe("QLinearWhere", **CONTRIB)
def where(d: Draw) -> None:
    shape, dtype = d.shape(), byte_type(d)
    condition, (y_scale, y_zero) = d.values(d.broadcastable(shape), bool), scale_and_zero(d, dtype)
    a, b = (
        (
            codes(d, d.broadcastable(shape), dtype),
            *((y_scale, y_zero) if d.chance(0.3) else scale_and_zero(d, dtype)),
        )
        for _ in range(2)
    )
    d.node(condition, *a, *b, y_scale, y_zero)
    if (
        a[2].name in d.feeds or b[2].name in d.feeds
    ):  # onnxruntime crashes unless these zero points are constant.
        real = np.where(condition, *((x - held(zero)) * held(scale) for x, scale, zero in (a, b)))
        d.expect(nearest_codes(real / held(y_scale), y_zero, dtype))
