"""Ops that reduce each window to one number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tmpatch import Declared, Dim, InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.pooling import window_max, window_mean
from tmpatch_passes.lib.statistics import root_of_norm
from tmpatch_passes.lib.windows import Ints, Slide, along, slides, spatial_shape

rules = RuleSet("decompose-onnx-pooling", "MaxPool, AveragePool, LpPool, their global forms, and LRN")


@rules.rule("MaxPool", (1, 8, 10, 11, 12, 22))
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Ints,
    kernel_shape: Sequence[int],
    pads: Ints,
    storage_order: int = 0,
    strides: Ints,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = window_max(x, window)
    return [y] if len(outputs) == 1 else [y, _argmax(x, window, storage_order)]


def _window(x: Tensor, *attributes: Any) -> list[Slide]:
    """Where a window overhangs by less than its stride, ONNX's formula gives no place and onnxruntime gives one."""
    window = slides(spatial_shape(x), *attributes)
    for slide in window:
        room = slide.before + slide.size + slide.after - slide.span
        if isinstance(room, Dim) and slide.stride > 1 and not slide.ceil:
            ops.require((room >= 0) | (room <= -slide.stride), "its window is larger than its input")
    return window


def _argmax(x: Tensor, window: Sequence[Slide], column_major: int) -> Tensor:
    """The flat index of each window's first largest element, found axis by axis from the last."""
    sizes = x.shape[2:]
    planes = ops.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2])
    index = along(planes * ops.product(sizes), 0, x.rank)
    for axis in range(len(sizes)):
        step = ops.product(sizes[:axis] if column_major else sizes[axis + 1 :])
        index = index + ops.iota(x.shape, 2 + axis) * step
    x = x.widen() if x.dtype.is_float else x.to(ops.F32)
    for axis, slide in reversed(list(enumerate(window, 2))):
        # A tap in the padding repeats the nearest one that is not, so padding never wins a tie.
        taps, last = slide.taps() - slide.before, slide.size - 1
        taps = ops.clip(taps, taps % slide.dilation, last - (last - taps) % slide.dilation)
        taps = ops.clip(taps, 0, last)
        x = ops.take(x, taps, axis)
        best = ops.expand_dims(ops.argmax(x, axis + 1), axis + 1)
        index = ops.squeeze(ops.take_along_axis(ops.take(index, taps, axis), best, axis + 1), axis + 1)
        x = x.max(axis + 1)
    return index


@rules.rule("AveragePool", (1, 7, 10, 11, 19, 22))
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints,
    kernel_shape: Sequence[int],
    pads: Ints,
    strides: Ints,
) -> Tensor:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return average(x, window, count_include_pad)


def average(x: Tensor, window: Sequence[Slide], count_include_pad: int) -> Tensor:
    """ONNX's AveragePool.

    The spec does not say whether `count_include_pad` counts what `ceil_mode` adds beyond the padding. In PyTorch
    and in onnxruntime it does not.
    """
    y = window_mean(x, window)
    for axis, slide in enumerate(window, 2):
        if slide.ceil or not (count_include_pad or slide.before == slide.after == 0):
            taps, end = slide.taps(), slide.before + slide.size
            counted = taps < end + slide.after if count_include_pad else (taps >= slide.before) & (taps < end)
            count = ops.maximum(counted.to(y.dtype).sum(1), 1)
            y = y * along(slide.kernel / count, axis, y.rank)
    return y


def _norm(x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    if p <= 0:
        raise InvalidModel(f"p must be positive, but is {p}")
    x = x.widen()
    if p == 2:
        return root_of_norm(total(x * x))
    return total(abs(x)) if p == 1 else root_of_norm(total(abs(x) ** float(p)), p)


@rules.rule("LpPool", (1, 2, 11, 18, 22))
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Ints,
    kernel_shape: Ints,
    p: float,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    window = _window(x, kernel_shape or (), strides, dilations, pads, auto_pad, ceil_mode)
    volume = ops.product(slide.kernel for slide in window)
    return _norm(x, p, lambda powers: window_mean(powers, window) * volume)


def _spatial_axes(x: Tensor) -> list[int]:
    if x.rank < 2:
        raise InvalidModel(f"its input must have batch and channel axes, but is {x}")
    return list(range(2, x.rank))


def _filled_axes(x: Tensor) -> Sequence[int]:
    axes = _spatial_axes(x)
    ops.require((ops.product(x.shape[2:]) > 0) | (x.shape[0] < 1), "it has nothing to pool")
    return axes


@rules.rule("GlobalAveragePool", (1, 22))
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_filled_axes(x), keepdims=True)


@rules.rule("GlobalMaxPool", (1, 22))
@ops.differentiable
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_filled_axes(x), keepdims=True)


@ops.derivative(global_max_pool)
def _to_the_first_largest(g: Tensor, _y: Tensor, x: Tensor) -> list[Tensor]:
    planes = x.reshape([*x.shape[:2], ops.product(x.shape[2:])])
    is_first = ops.equal(ops.iota(planes.shape, 2), ops.argmax(planes, 2, keepdims=True))
    return [ops.where(is_first.reshape(x.shape), g, 0)]


@rules.rule("GlobalLpPool", (1, 2, 22))
def global_lp_pool(x: Tensor, *, p: float) -> Tensor:
    return _norm(x, p, lambda powers: powers.sum(_spatial_axes(x), keepdims=True))


@rules.rule("LRN", (1, 13))
def lrn(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    rest = [x.shape[axis] for axis in _spatial_axes(x)]
    x = x.widen()
    squares = (x * x).reshape([x.shape[0], 1, x.shape[1], ops.product(rest)])
    window = slides(squares.shape[2:], [size, 1], pads=[(size - 1) // 2, 0, size // 2, 0])
    return x / (window_mean(squares, window).reshape(x.shape) * alpha + bias) ** beta
