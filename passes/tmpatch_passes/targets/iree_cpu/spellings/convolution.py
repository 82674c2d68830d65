"""Convolutions, with the channels last. Those in three dims and more become ones in two."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tmpatch import NotApplicable, Tensor, ops
from tmpatch_passes.lib.convolution import (
    checked_weights,
    convolve_phases,
    convolve_window,
    is_depthwise,
    without_first_axis,
)
from tmpatch_passes.lib.quantization import (
    as_signed,
    centered,
    integer_convolution,
    is_zero,
    per_channel,
    scalar,
)
from tmpatch_passes.lib.windows import Slide, counts, slides
from tmpatch_passes.targets.iree_cpu.fusion import windows
from tmpatch_passes.targets.iree_cpu.fusion.heavy import Heavy
from tmpatch_passes.targets.iree_cpu.kernels.dots import per_lane
from tmpatch_passes.targets.iree_cpu.passes.layout import channels_first, channels_last
from tmpatch_passes.targets.iree_cpu.spellings.products import are_bytes, as_left_operand
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

_convolution, _per_channel = Heavy(windows.convolution), Heavy(windows.per_channel)
# So many products of bytes are still summed exactly in float32.
_MOST_EXACT_TAPS = 256


@iree_cpu.spells(convolve_window)
def convolution(x: Tensor, w: Tensor, bias: Tensor | None, window: Sequence[Slide], group: int) -> Tensor:
    if x.dtype is not ops.F32 or not w.is_static or 0 in w.shape:
        raise NotApplicable
    if len(window) > 2 and 0 not in (*x.shape, *counts(window)):
        return without_first_axis(x, w, bias, window, group)
    image, plane = as_image(x, window)
    shape = x.shape[0], *counts(window), w.shape[0]
    if group > 1 and w.shape[1] == 1:
        y = _depthwise(image, w.reshape([group, w.shape[0] // group, -1]), plane)
        y = ops.moveaxis(y, -1, -2).reshape(shape)
    else:
        y = _convolution(image, w, None, plane, group, shape=shape)
    return channels_first(y if bias is None else y + bias)


@iree_cpu.spells(convolve_phases)
def phases(x: Tensor, w: Tensor, window: Sequence[Slide], strides: Sequence[int], group: int) -> Tensor:
    """With the phases before the filters, each pixel of the result is written in one piece."""
    rank, count = len(window), ops.product(strides)
    is_per_channel = group > 1 and w.shape[:2] == (group * count, 1) and x.dtype is ops.F32
    if not (group == 1 or is_per_channel) or not w.is_static or 0 in (*x.shape, *w.shape):
        raise NotApplicable
    filters = w.shape[0] // count
    if is_per_channel:
        image, plane = as_image(x, window)
        y = _depthwise(image, w.reshape([group, count, -1]), plane)
    else:
        w = ops.moveaxis(w.reshape([filters, count, *w.shape[1:]]), 1, 0).reshape(w.shape)
        y = channels_last(convolve_window(x, w, None, window, 1))
    y = y.reshape([x.shape[0], *counts(window), *strides, filters])
    y = y.transpose([0, *(axis + shift for axis in range(1, rank + 1) for shift in (0, rank)), 2 * rank + 1])
    return channels_first(
        y.reshape([x.shape[0], *(n * stride for n, stride in zip(counts(window), strides)), filters])
    )


@iree_cpu.spells(integer_convolution)
def convolution_of_bytes(
    x: Tensor,
    x_zero: Tensor | None,
    w: Tensor,
    w_zero: Tensor | None,
    *,
    group: int,
    kernel_shape: Any,
    **placing: Any,
) -> Tensor:
    if not are_bytes(x, w) or not w.is_static:
        raise NotApplicable
    w = checked_weights(x, w, kernel_shape, group)
    x = ops.with_shape(x, (x.shape[0], w.shape[1] * group, *x.shape[2:]))
    window = slides(x.shape[2:], w.shape[2:], **placing)
    image, plane = as_image(x, window)
    shape = x.shape[0], *counts(window), w.shape[0]
    x_zero = None if x_zero is None else scalar(x_zero)
    zero_of_each = None if w_zero is None else per_channel(w_zero, 0, w)
    if is_depthwise(w, group) and ops.product(w.shape[2:]) <= _MOST_EXACT_TAPS:
        weights = centered(w, zero_of_each).to(ops.F32).reshape([group, -1])
        return channels_first(_per_channel(image, weights, x_zero, plane, "sum", shape=shape).to(ops.I32))

    (image, x_zero), (w, w_zero) = as_left_operand(image, x_zero, w), as_signed(w, w_zero)
    lacking = -w.shape[1] % per_lane(image.dtype)
    if lacking:
        by_group = image.reshape([*image.shape[:3], group, w.shape[1]])
        image = ops.pad(by_group, [(0, lacking)]).reshape([*image.shape[:3], group * (w.shape[1] + lacking)])

    def convolved(weights: Tensor) -> Tensor:
        """Of the image less its zero point, which is also what pads it."""
        whole = ops.pad(weights, [(0, lacking), *[(0, 0)] * len(window)])
        padding = ops.full([whole.shape[1] * whole.shape[-1]], x_zero, image.dtype)
        sums = _convolution(
            image, whole, padding, plane, group, shape=[*shape[:-1], whole.shape[0]], dtype=ops.I32
        )
        return sums - x_zero * weights.to(ops.I32).sum(range(1, w.rank))

    sums = convolved(w)
    if not is_zero(w_zero):
        totals = convolved(ops.full([group, *w.shape[1:]], 1, ops.I8))[..., None]
        totals = ops.broadcast_to(totals, [*totals.shape[:-1], w.shape[0] // group]).reshape(shape)
        sums = sums - w_zero.reshape([w_zero.size]) * totals
    return channels_first(sums)


def _depthwise(image: Tensor, w: Tensor, plane: Sequence[Slide]) -> Tensor:
    """w is [channels, filters of each, taps], and the result is [batch, height, width, filters of each, channels]."""
    (channels, each, taps), pixels = w.shape, image.shape[:3]
    repeated = ops.broadcast_to(image[:, :, :, None], [*pixels, each, channels]).reshape(
        [*pixels, each * channels]
    )
    w = ops.moveaxis(w, 1, 0).reshape([each * channels, taps])
    return _per_channel(repeated, w, None, plane, "sum", shape=[pixels[0], *counts(plane), each, channels])


def as_image(x: Tensor, window: Sequence[Slide]) -> tuple[Tensor, list[Slide]]:
    """As [batch, height, width, channels], with a window in two dims."""
    if len(window) > 2 or 0 in (*x.shape, *counts(window)):
        raise NotApplicable
    image = channels_last(x)
    return (image, list(window)) if len(window) == 2 else (image[:, None], [Slide(1, 1, 1, 1, 0, 0), *window])
