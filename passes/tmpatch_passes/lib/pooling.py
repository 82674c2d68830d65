"""The largest element and the mean of each window."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.lib.windows import Slide, counts, each_tap, overlapped, padded


@ops.differentiable
@ops.spellable
def window_max(x: Tensor, window: Sequence[Slide]) -> Tensor:
    """The largest element of each window, for floats and 8-bit integers."""
    wide = padded(x.widen() if x.dtype.is_float else x.to(ops.F32), window, -math.inf)
    if len(window) > 3:
        return _reduce_each_axis(wide, window, Tensor.max).to(x.dtype)
    kernel, strides, dilations = zip(*((s.kernel, s.stride, s.dilation) for s in window))
    arguments = kernel, strides, [0] * len(window), dilations, False
    shape = (*x.shape[:2], *counts(window))
    return ops.aten(f"max_pool{len(window)}d", wide, *arguments, shape=shape, dtype=wide.dtype).to(x.dtype)


@ops.differentiable
@ops.spellable
def window_mean(x: Tensor, window: Sequence[Slide]) -> Tensor:
    """The mean of each window of a float tensor, where all that lies outside counts as 0."""
    x, rank = padded(x.widen(), window), len(window)
    if rank > 3 or any(slide.dilation > 1 for slide in window):
        return _reduce_each_axis(x, window, Tensor.mean)
    kernel, strides = zip(*((slide.kernel, slide.stride) for slide in window))
    arguments = [kernel, strides, [0] * rank, False, True] + [None] * (rank > 1)
    return ops.aten(f"avg_pool{rank}d", x, *arguments, shape=(*x.shape[:2], *counts(window)), dtype=x.dtype)


@ops.derivative(window_max)
def _max_gradient(g: Tensor, _y: Tensor, x: Tensor, window: Sequence[Slide]) -> list[Tensor]:
    return [to_the_first_largest(g, x, window)]


@ops.spellable
def to_the_first_largest(g: Tensor, x: Tensor, window: Sequence[Slide]) -> Tensor:
    """For each element of x, the sum of g over the windows in which it is the first of the largest.

    The pool is taken again, one axis at a time from the last, which finds the first of equal elements.
    """
    x, stages = x.widen(), []
    for axis, slide in reversed(list(enumerate(window, 2))):
        unmoved = [Slide(size, 1, 1, 1, 0, 0) for size in x.shape[axis + 1 :]]
        taps = each_tap(padded(x, [slide, *unmoved], -math.inf), axis, slide)
        x = functools.reduce(ops.maximum, taps)
        stages.append((axis, slide, taps, x))
    for axis, slide, taps, largest in reversed(stages):
        shares = []
        for tap in taps[:-1]:
            wins = tap >= largest
            shares.append(ops.where(wins, g, 0))
            g = ops.where(wins, 0, g)
        g = overlapped([*shares, g], axis, slide)
    return g


@ops.derivative(window_mean)
def _to_all_alike(g: Tensor, _y: Tensor, _x: Tensor, window: Sequence[Slide]) -> list[Tensor]:
    g = g / ops.product(slide.kernel for slide in window)
    for axis, slide in enumerate(window, 2):
        g = overlapped([g] * slide.kernel, axis, slide)  # type: ignore[operator]
    return [g]


def _reduce_each_axis(x: Tensor, window: Sequence[Slide], reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    for axis, slide in enumerate(window, 2):
        x = reduce(ops.take(x, slide.taps(), axis), axis + 1)
    return x
