"""Convolution. Every form with static weights ends in one forward `aten.convolution`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tmpatch import InvalidModel, Size, Tensor, ops
from tmpatch_passes.lib.checks import choice
from tmpatch_passes.lib.windows import (
    Ints,
    Slide,
    along,
    counts,
    each_tap,
    needs_exact_fit,
    padded,
    slides,
    spatial_shape,
)


def convolve(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """ONNX's Conv on floats or, exactly, on int32. Small floats give float32."""
    w = checked_weights(x, w, kernel_shape, group)
    x = ops.with_shape(x, (x.shape[0], w.shape[1] * group, *x.shape[2:]))
    window = slides(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    if bias is None:
        return convolve_window(x.widen(), w.widen(), None, window, group)
    is_fused, bias = takes_bias(w, bias), ops.with_shape(bias, w.shape[:1]).widen()
    y = convolve_window(x.widen(), w.widen(), bias if is_fused else None, window, group)
    return y if is_fused else y + along(bias, 1, y.rank)


def takes_bias(w: Tensor, bias: Tensor) -> bool:
    """Stock's lowering needs the number of filters to be static in both."""
    return bias.is_static and isinstance(w.shape[0], int)


def checked_weights(x: Tensor, w: Tensor, kernel_shape: Ints, group: int) -> Tensor:
    if w.rank != len(spatial_shape(x)) + 2:
        raise InvalidModel(f"its input is {x}, so its weights cannot be {w}")
    if group < 1 or (isinstance(w.shape[0], int) and w.shape[0] % group):
        raise InvalidModel(f"the weights {w} cannot be split into {group} groups")
    return ops.with_shape(w, (*w.shape[:2], *kernel_shape)) if kernel_shape else w


def is_one_convolution(x: Tensor, w: Tensor, group: int) -> bool:
    """Stock has no convolution beyond 3-D, and in 3-D none that is depthwise, or grouped on integers."""
    return x.rank < 5 or (x.rank == 5 and (group == 1 or (x.dtype.is_float and not is_depthwise(w, group))))


def is_depthwise(w: Tensor, group: int) -> bool:
    return group > 1 and w.shape[:2] == (group, 1)


@ops.differentiable
@ops.spellable
def convolve_window(x: Tensor, w: Tensor, bias: Tensor | None, window: Sequence[Slide], group: int) -> Tensor:
    shape = (x.shape[0], w.shape[0], *counts(window))
    if 0 in x.shape:
        return ops.broadcast_to(ops.constant(0, x.dtype) if bias is None else along(bias, 1, x.rank), shape)
    if group > 1 and not w.is_static:
        y = as_product(x, w, window, group)
        return y if bias is None else y + along(bias, 1, y.rank)
    if not is_one_convolution(x, w, group):
        return without_first_axis(x, w, bias, window, group)
    pads = [slide.before for slide in window]
    if any(needs_exact_fit(slide) or not slide.is_symmetric for slide in window):
        x, pads = padded(x, window), [0] * len(window)
    strides, dilations = [s.stride for s in window], [s.dilation for s in window]
    arguments = strides, pads, dilations, False, [0] * len(window), group
    return ops.aten("convolution", x, w, bias, *arguments, shape=shape, dtype=x.dtype)


@ops.spellable
def convolve_phases(
    x: Tensor, w: Tensor, window: Sequence[Slide], strides: Sequence[int], group: int
) -> Tensor:
    """Each filter has a run of weights, one for each place within the strides. Their results are interleaved."""
    rank, filters = len(window), w.shape[0] // ops.product(strides)
    y = convolve_window(x, w, None, window, group).reshape([x.shape[0], filters, *strides, *counts(window)])
    y = y.transpose([0, 1, *(axis + shift for axis in range(2, 2 + rank) for shift in (rank, 0))])
    return y.reshape([*y.shape[:2], *(count * stride for count, stride in zip(counts(window), strides))])


def as_product(x: Tensor, w: Tensor, window: Sequence[Slide], group: int) -> Tensor:
    """Each group's weights times its windows. Stock cannot split weights of dynamic shape into groups."""
    batch, depth, x = x.shape[0], ops.product(w.shape[1:]), _windows(x, window)
    windows = x.reshape([batch, group, depth, ops.product(counts(window))])
    y = w.reshape([group, w.shape[0] // group, depth]) @ windows
    return y.reshape([batch, w.shape[0], *counts(window)])


def _windows(x: Tensor, window: Sequence[Slide]) -> Tensor:
    """As [batch, channels, taps..., places...]."""
    x = padded(x, window)
    for axis, slide in reversed(list(enumerate(window, 2))):
        x = ops.take(x, slide.taps(), axis)
    return x.transpose([0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)])


@ops.differentiable
def spread(x: Tensor, w: Tensor, window: Sequence[Slide], group: int) -> Tensor:
    """A transposed convolution that multiplies no inserted zeros.

    Results that are a stride apart use the same taps. So each such phase is a channel of a forward
    convolution, and the phases are interleaved afterwards.
    """
    inner, outer = w.shape[0] // group, w.shape[1]
    strides, forward, starts = [slide.stride for slide in window], [], []
    for axis, slide in enumerate(window):
        size, stride = x.shape[2 + axis], slide.stride
        dilation = slide.dilation if stride == 1 else 1
        taps = slide.kernel if stride == 1 else (slide.span + stride - 1) // stride
        w = _by_phase(w, 2 + 2 * axis, slide, taps)
        reach = (taps - 1) * dilation
        needed = (slide.before + slide.size + stride - 1) // stride - size
        # Results that the padding takes off are not computed, where that only shortens the forward padding.
        bounds = slide.before >= 0, slide.before <= reach, needed >= 0
        is_trimmed = stride == 1 and all(each is True for each in bounds)
        pads = (reach - slide.before, needed) if is_trimmed else (reach, ops.maximum(needed, reach))
        forward.append(Slide(size, taps, 1, dilation, *pads))
        starts.append(0 if is_trimmed else slide.before)
    w = w.reshape([group, inner, *w.shape[1:]])
    w = w.transpose([0, 2, *range(4, w.rank, 2), 1, *range(3, w.rank, 2)])
    w = w.reshape([group * outer * ops.product(strides), inner, *(slide.kernel for slide in forward)])
    if not all(slide.has_static_pads for slide in forward):
        x = ops.pad(x, [(slide.before, slide.after) for slide in forward])
        forward = [Slide(n, s.kernel, 1, s.dilation, 0, 0) for n, s in zip(x.shape[2:], forward)]
    y = convolve_phases(x, w, forward, strides, group)
    for axis, (slide, start) in enumerate(zip(window, starts), 2):
        y = ops.narrow(y, axis, start, slide.size)
    return y


def _by_phase(w: Tensor, axis: int, slide: Slide, taps: Size) -> Tensor:
    """Split a kernel's axis into [taps, stride], with the taps in reverse."""
    w = ops.moveaxis(w, axis, -1)
    lead = w.shape[:-1]
    if slide.stride > 1:
        if slide.dilation > 1:
            w = ops.pad(w[..., None], [(0, slide.dilation - 1)])
            w = ops.narrow(w.reshape([*lead, slide.kernel * slide.dilation]), -1, 0, slide.span)
        w = ops.pad(w, [(0, taps * slide.stride - slide.span)])
    w = w.reshape([*lead, taps, slide.stride])
    w = w if taps == 1 else ops.flip(w, -2)
    return ops.moveaxis(ops.moveaxis(w, -1, axis), -1, axis)


@ops.differentiable
@ops.spellable
def correlate(x: Tensor, y: Tensor, window: Sequence[Slide], group: int) -> Tensor:
    """For each weight of a convolution from x to y, the sum of the products of the elements that it connects."""
    (batch, channels, *_), filters, kernel = x.shape, y.shape[1], [slide.kernel for slide in window]
    shape = [filters, channels // group, *kernel]
    if 0 in (*x.shape, *y.shape):
        return ops.full(shape, 0, x.dtype)
    if group == 1 and x.is_static and y.is_static and ops.product(kernel) != 1:
        return _correlate_by_convolving(x, y, window)
    if group > 1 and shape[:2] == [group, 1] and all(isinstance(size, int) for size in kernel):
        parts = [padded(x, window)]
        for axis, slide in enumerate(window, 2):
            parts = [tap for part in parts for tap in each_tap(part, axis, slide)]
        return ops.stack([(part * y).sum([0, *range(2, y.rank)]) for part in parts], 1).reshape(shape)
    places = batch * ops.product(counts(window))
    if ops.product(kernel) == 1:
        x = functools.reduce(lambda x, at: each_tap(x, *at)[0], enumerate(window, 2), padded(x, window))
        rows = ops.moveaxis(x, 1, -1)
    else:
        x = _windows(x, window)
        rows = x.transpose([0, *range(2 + len(window), x.rank), *range(1, 2 + len(window))])
    left = ops.moveaxis(y, 1, -1).reshape([places, group, filters // group]).transpose([1, 2, 0])
    return (left @ rows.reshape([places, group, ops.product(shape[1:])]).transpose([1, 0, 2])).reshape(shape)


def _correlate_by_convolving(x: Tensor, y: Tensor, window: Sequence[Slide]) -> Tensor:
    """With the batch as the channels, y is the kernel, and strides and dilations trade places."""
    swapped = []
    for axis, s in enumerate(window, 2):
        read = (s.count - 1) * s.stride + s.span - s.before
        size = ops.clip(read, 1, s.size)
        x = ops.narrow(x, axis, 0, size)
        swapped.append(Slide(size, s.count, s.dilation, s.stride, s.before, ops.maximum(read - size, 0)))
    w = convolve_window(ops.moveaxis(x, 0, 1), ops.moveaxis(y, 0, 1), None, swapped, 1)
    for axis, slide in enumerate(window, 2):
        w = ops.narrow(w, axis, 0, slide.kernel)
    return ops.moveaxis(w, 0, 1)


# The three are one trilinear form in x, w and y, each with another of them left open.


@ops.derivative(convolve_window)
def _convolution_gradients(
    g: Tensor, _y: Tensor, x: Tensor, w: Tensor, _bias: Tensor | None, window: Sequence[Slide], group: int
) -> list[Any]:
    return [
        lambda: spread(g, w, window, group),
        lambda: correlate(x, g, window, group),
        lambda: g.sum([0, *range(2, g.rank)]),
    ]


@ops.derivative(spread)
def _spread_gradients(
    g: Tensor, _x: Tensor, y: Tensor, w: Tensor, window: Sequence[Slide], group: int
) -> list[Any]:
    # The padding of a transposed convolution may be negative, and may leave room for more places than y has.
    exact = []
    for axis, slide in enumerate(window, 2):
        after = (y.shape[axis] - 1) * slide.stride + slide.span - slide.before - slide.size
        if (after >= 0) is not True:
            g = ops.pad(g, [(0, ops.maximum(after, 0)), *[(0, 0)] * (g.rank - axis - 1)])
            g, after = ops.narrow(g, axis, 0, slide.size + after), 0
        exact.append(replace(slide, size=g.shape[axis], after=after))
    return [lambda: convolve_window(g, w, None, exact, group), lambda: correlate(g, y, exact, group)]


@ops.derivative(correlate)
def _correlation_gradients(
    g: Tensor, _w: Tensor, x: Tensor, y: Tensor, window: Sequence[Slide], group: int
) -> list[Any]:
    return [lambda: spread(y, g, window, group), lambda: convolve_window(x, g, None, window, group)]


def without_first_axis(
    x: Tensor, w: Tensor, bias: Tensor | None, window: Sequence[Slide], group: int
) -> Tensor:
    """Along the first spatial axis, the window's places join the batch, and its taps join the channels."""
    (batch, channels, _, *sizes), (first, *rest) = x.shape, window
    taps = ops.moveaxis(padded(ops.moveaxis(x, 2, -1), [first])[..., first.taps()], -1, 2)
    x = ops.moveaxis(taps, -1, 1).reshape([batch * first.count, channels * first.kernel, *sizes])
    w = w.reshape([w.shape[0], w.shape[1] * first.kernel, *w.shape[3:]])
    y = convolve_window(x, w, bias, rest, group)
    return ops.moveaxis(y.reshape([batch, first.count, *y.shape[1:]]), 1, 2)


def convolve_causally(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> list[Tensor]:
    if x.rank != 3 or w.rank != 3 or dilation < 1:
        raise InvalidModel(
            f"it needs operands of rank 3 and a positive dilation, not {x}, {w} and {dilation}"
        )
    batch, channels, length = x.shape
    channels = w.shape[0] if isinstance(w.shape[0], int) else channels
    x, w = ops.with_shape(x, (batch, channels, length)), ops.with_shape(w, (channels, 1, w.shape[2]))
    history = (w.shape[2] - 1) * dilation
    if past is None:
        samples = ops.pad(x, [(history, 0)])
    else:
        samples = ops.concat([ops.with_shape(past, (batch, channels, history)), x], 2)
    if isinstance(channels, int):
        y = convolve(samples, w, bias, group=channels, dilations=[dilation])
    else:
        taps = Slide(samples.shape[2], w.shape[2], 1, dilation, 0, 0).taps()
        y = (samples.widen()[..., taps] * w.widen()).sum(-1)
        y = y if bias is None else y + ops.with_shape(bias, [channels])[:, None]
    if choice("activation", activation, "none", "silu", "swish") != "none":
        y = y * ops.sigmoid(y)
    return [y, ops.narrow(samples, 2, length, history)]
