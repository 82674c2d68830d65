"""Convolutions and products of matrices: int8 by int8, summed in int32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmpatch import Tensor, Unsupported, ops
from tmpatch_passes.lib.windows import Slide, counts
from tmpatch_passes.targets.tosa.integer import dialect
from tmpatch_passes.targets.tosa.integer.dialect import byte, tosa
from tmpatch_passes.targets.tosa.integer.values import (
    Choice,
    Constant,
    Fixed,
    Grid,
    Real,
    Table,
    sizes,
    total,
    zero_for,
)

_LARGEST_SUM = 2**31 - 1
_NO_SLIDE = Slide(1, 1, 1, 1, 0, 0)

_Kernel = Callable[[Tensor, np.ndarray, Sequence[Tensor], Sequence[Slide]], Tensor]
"""Of channels-last codes, weights as ONNX's Conv has them, and the bias and both zero points."""


def convolution(
    x: Real, w: Real, bias: Real | None, window: Sequence[Slide], group: int = 1, *, transposed: bool = False
) -> Real:
    """`w` is [result's channels, channels of a group, ...], also where the convolution is transposed."""
    codes, grid = x.linear()
    if not isinstance(w, Constant) or w.steps.dtype.kind != "i" or np.abs(w.steps).max() > 255:
        raise Unsupported("its weights are not a constant that is quantised to 8 bits")
    if np.ptp(np.broadcast_to(w.scale, w.steps.shape).reshape(len(w.steps), -1), 1).any():
        raise Unsupported("the scales of its weights are not for the channels of its result")
    if len(window) > (2 if transposed else 3) or not (bias is None or isinstance(bias, Constant)):
        raise Unsupported("TOSA has no convolution of this rank, nor one whose bias is computed")
    scale = grid.scale * np.broadcast_to(w.scale, w.steps.shape).reshape(len(w.steps), -1)[:, 0]
    offsets = np.broadcast_to(0.0 if bias is None else bias.values, scale.shape)
    is_depthwise = group > 1 and w.steps.shape[1] == 1 and len(window) < 3 and not transposed
    kernel = _transposed if transposed else _depthwise if is_depthwise else _dense
    if group == 1 or is_depthwise:
        return _sums(kernel, codes, grid, window, w.steps, scale, offsets)
    depth, shares = w.steps.shape[1], zip(*(np.split(each, group) for each in (w.steps, scale, offsets)))
    parts = [
        _sums(kernel, ops.narrow(codes, 1, place * depth, depth), grid, window, *share)
        for place, share in enumerate(shares)
    ]
    return Choice(parts, lambda *each: ops.concat(each, 1))


def _sums(
    kernel: _Kernel,
    codes: Tensor,
    grid: Grid,
    window: Sequence[Slide],
    weights: np.ndarray,
    scale: np.ndarray,
    offsets: np.ndarray,
) -> Fixed:
    """`scale` and the real `offsets` have a number for each channel of the result."""
    if len(window) == 1:
        y = _sums(kernel, codes[:, :, None], grid, [_NO_SLIDE, *window], weights[:, :, None], scale, offsets)
        fields = (np.reshape(each, np.shape(each)[:-1]) for each in (y.scale, y.most, y.error))
        return Fixed(ops.squeeze(y.steps, [2]), *fields)
    rows = weights.reshape(len(weights), -1)
    # A dead channel has a tiny scale, in which its bias fills int32. Such a channel gets coarser steps.
    excess = (np.abs(rows).sum(1) * grid.reach + np.abs(offsets / scale) + 1) / _LARGEST_SUM
    if not np.isfinite(excess).all():
        raise Unsupported("its bias is not finite")
    factor = np.where(excess > 1, 2 * np.ceil(excess), 1)
    coarse, bias = np.trunc(rows / factor[:, None]), np.rint(offsets / scale / factor)
    error = np.abs(coarse * factor[:, None] - rows).sum(1) * grid.reach * scale + np.abs(
        bias * factor * scale - offsets
    )
    steps = coarse.astype(np.int64).reshape(weights.shape)

    def convolved(steps: np.ndarray, bias: np.ndarray) -> Tensor:
        own = zero_for(steps)
        if own is None:  # Each channel has a zero point of its own, and TOSA has one for all.
            half = steps // 2
            return dialect.add(convolved(half, bias), convolved(steps - half, 0 * bias))
        constants = ops.constant(bias, ops.I32), byte(grid.zero), byte(own)
        return kernel(ops.moveaxis(codes, 1, -1), steps + own, constants, window)

    def along(values: np.ndarray) -> Any:
        return values[0] if not np.ptp(values) else values.reshape(-1, *[1] * len(window))

    most = np.abs(coarse).sum(1) * grid.reach + np.abs(bias)
    return Fixed(
        ops.moveaxis(convolved(steps, bias), -1, 1), along(scale * factor), along(most), along(error)
    )


def fitted(x: Tensor, window: Sequence[Slide]) -> tuple[Tensor, dict[str, Any]]:
    """Channels-last `x`, and the attributes with which the window fits it exactly, as TOSA requires."""
    pads = []
    for axis, slide in enumerate(window, 1):
        after = (slide.count - 1) * slide.stride + slide.span - slide.before - slide.size
        assert isinstance(after, int)
        x = ops.narrow(x, axis, 0, slide.size + min(after, 0))
        pads += [slide.before, max(after, 0)]
    return x, {"pad": pads, "stride": [slide.stride for slide in window]}


def _slid(
    name: str, x: Tensor, weights: np.ndarray, constants: Sequence[Tensor], window: Sequence[Slide]
) -> Tensor:
    x, placing = fitted(x, window)
    return tosa(
        name,
        x,
        ops.constant(weights, ops.I8),
        *constants,
        shape=(x.shape[0], *counts(window), constants[0].size),
        dtype=ops.I32,
        dilation=[slide.dilation for slide in window],
        acc_type="i32",
        **placing,
    )


def _dense(x: Tensor, weights: np.ndarray, constants: Sequence[Tensor], window: Sequence[Slide]) -> Tensor:
    return _slid(f"conv{len(window)}d", x, np.moveaxis(weights, 1, -1), constants, window)


def _depthwise(
    x: Tensor, weights: np.ndarray, constants: Sequence[Tensor], window: Sequence[Slide]
) -> Tensor:
    by_channel = weights.reshape(sizes(x)[-1], -1, *weights.shape[2:])
    return _slid("depthwise_conv2d", x, by_channel.transpose(2, 3, 0, 1), constants, window)


def _transposed(
    x: Tensor, weights: np.ndarray, constants: Sequence[Tensor], window: Sequence[Slide]
) -> Tensor:
    """TOSA's has no dilation, and cuts less than a kernel off each end."""
    spans: list[Any] = [slide.span for slide in window]
    dilated = np.full((*weights.shape[:2], *spans), constants[2].numpy().item())
    dilated[:, :, :: window[0].dilation, :: window[1].dilation] = weights
    wholes = [(size - 1) * slide.stride + slide.span for size, slide in zip(sizes(x)[1:], window)]
    cuts = [
        [ops.minimum(each, slide.span - 1) for each in (slide.before, whole - slide.before - slide.size)]
        for whole, slide in zip(wholes, window)
    ]
    lengths = [whole - sum(cut) for whole, cut in zip(wholes, cuts)]
    y = tosa(
        "transpose_conv2d",
        x,
        ops.constant(np.moveaxis(dilated, 1, -1), ops.I8),
        *constants,
        shape=(x.shape[0], *lengths, len(weights)),
        dtype=ops.I32,
        out_pad=[-each for cut in cuts for each in cut],
        stride=[slide.stride for slide in window],
        acc_type="i32",
    )
    for axis, (slide, (before, _)) in enumerate(zip(window, cuts), 1):
        y = ops.narrow(y, axis, slide.before - before, slide.size)
    return y


def matmul(a: Real, b: Real, bias: Real | None = None) -> Real:
    """Both have at least two axes. A product with weights is a convolution, for which NPUs compress them."""
    if isinstance(b, Constant) and b.steps.ndim == 2:
        if isinstance(bias, Constant) and set(bias.steps.shape[:-1]) <= {1}:
            return _with_weights(a, b, Constant(bias.values.reshape(-1)))
        return _with_weights(a, b, None) if bias is None else total([_with_weights(a, b, None), bias])
    (left, left_grid), (right, right_grid) = a.linear(), b.linear()
    batch, depth = ops.broadcast_shapes(left.shape[:-2], right.shape[:-2]), sizes(left)[-1]
    most = depth * left_grid.reach * right_grid.reach
    if most > _LARGEST_SUM:
        raise Unsupported("its sums could overflow int32")
    left, right = (
        ops.broadcast_to(x, batch + x.shape[-2:]).reshape([-1, *x.shape[-2:]]) for x in (left, right)
    )
    zeros = byte(left_grid.zero), byte(right_grid.zero)
    sums = tosa("matmul", left, right, *zeros, shape=(*left.shape[:2], right.shape[2]), dtype=ops.I32)
    y = Fixed(sums.reshape([*batch, *sums.shape[1:]]), left_grid.scale * right_grid.scale, most)
    return y if bias is None else total([y, bias])


def _with_weights(a: Real, b: Constant, bias: Constant | None) -> Real:
    codes, grid = a.linear()
    *rows, depth = sizes(codes)
    image = ops.moveaxis(codes.reshape([1, -1, 1, depth]), -1, 1)
    weights = b.moved(lambda array: array.T[:, :, None, None])
    y = convolution(
        Table.of(image, grid), weights, bias, [replace(_NO_SLIDE, size=image.shape[2]), _NO_SLIDE]
    )
    assert isinstance(y, Fixed)
    last = Fixed(ops.moveaxis(y.steps, 1, -1), *(np.ravel(each) for each in (y.scale, y.most, y.error)))
    return Choice([last], lambda steps: steps.reshape([*rows, -1]))
