"""The largest element and the mean of each window."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.lib.windows import Slide, counts, padded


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


@ops.spellable
def window_mean(x: Tensor, window: Sequence[Slide]) -> Tensor:
    """The mean of each window of a float tensor, where all that lies outside counts as 0."""
    x, rank = padded(x.widen(), window), len(window)
    if rank > 3 or any(slide.dilation > 1 for slide in window):
        return _reduce_each_axis(x, window, Tensor.mean)
    kernel, strides = zip(*((slide.kernel, slide.stride) for slide in window))
    arguments = [kernel, strides, [0] * rank, False, True] + [None] * (rank > 1)
    return ops.aten(f"avg_pool{rank}d", x, *arguments, shape=(*x.shape[:2], *counts(window)), dtype=x.dtype)


def _reduce_each_axis(x: Tensor, window: Sequence[Slide], reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    for axis, slide in enumerate(window, 2):
        x = reduce(ops.take(x, slide.taps(), axis), axis + 1)
    return x
