"""Convolution. Every form with static weights ends in one forward `aten.convolution`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import InvalidModel, Tensor, ops
from tmpatch_passes.lib.checks import choice
from tmpatch_passes.lib.windows import (
    Ints,
    Slide,
    along,
    counts,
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


@ops.spellable
def convolve_window(x: Tensor, w: Tensor, bias: Tensor | None, window: Sequence[Slide], group: int) -> Tensor:
    shape = (x.shape[0], w.shape[0], *counts(window))
    if 0 in x.shape:
        return ops.broadcast_to(ops.constant(0, x.dtype) if bias is None else along(bias, 1, x.rank), shape)
    if group > 1 and not w.is_static:
        y = as_product(x, w, window, group)
        return y if bias is None else y + along(bias, 1, y.rank)
    if not is_one_convolution(x, w, group):
        return _without_first_axis(x, w, bias, window, group)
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
    batch, depth, x = x.shape[0], ops.product(w.shape[1:]), padded(x, window)
    for axis, slide in reversed(list(enumerate(window, 2))):
        x = ops.take(x, slide.taps(), axis)
    x = x.transpose([0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)])
    windows = x.reshape([batch, group, depth, ops.product(counts(window))])
    y = w.reshape([group, w.shape[0] // group, depth]) @ windows
    return y.reshape([batch, w.shape[0], *counts(window)])


def _without_first_axis(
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
