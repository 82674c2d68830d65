"""Conv, ConvTranspose and CausalConvWithState."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import InvalidModel, Size, Tensor, leave_to_stock, ops
from tmpatch_passes.lib.checks import choice
from tmpatch_passes.lib.convolution import (
    checked_weights,
    convolve,
    convolve_causally,
    convolve_window,
    is_depthwise,
    is_one_convolution,
    takes_bias,
)
from tmpatch_passes.lib.stock import family
from tmpatch_passes.lib.windows import (
    SAME,
    Ints,
    Slide,
    along,
    counts,
    per_axis,
    slides,
    split_padding,
)

rules = family("repair-onnx-convolution", "Conv, ConvTranspose and CausalConvWithState")


@rules.rule(
    "Conv",
    (1, 11, 22),
    reason="stock has no depthwise convolution in 3-D, and none at all beyond",
    witness="(float[1,2,3,3,3] x, float[2,1,2,2,2] w) => (float[1,2,2,2,2] y) { y = Conv<group=2>(x, w) }",
)
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    y = convolve(
        x,
        w,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    window = slides(x.shape[2:], kernel_shape or w.shape[2:], strides, dilations, pads, auto_pad)
    leave_to_stock(
        is_one_convolution(x, w, group) and auto_pad != "" and not any(s.stops_short for s in window)
    )
    leave_to_stock(bias is None or (takes_bias(w, bias) and not x.dtype.is_half))
    leave_to_stock(group == 1 or (w.is_static and isinstance(x.shape[1], int)))
    return y


@rules.rule(
    "ConvTranspose",
    (1, 11, 22),
    reason="stock fails on uneven pads and on depthwise weights, and misplaces the result for output_shape",
    witness="(float[1,2,3] x, float[2,1,3] w) => (float[1,2,6] y)"
    " { y = ConvTranspose<group=2, strides=[2], pads=[0,1]>(x, w) }",
)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    output_padding: Ints,
    output_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    leave_to_stock(w.is_static and (group == 1 or isinstance(x.shape[1], int)))
    leave_to_stock(bias is None or bias.is_static)
    w, rank = checked_weights(x, w, kernel_shape, group), x.rank - 2
    x = ops.with_shape(x, (x.shape[0], w.shape[0], *x.shape[2:]))
    choice("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", *SAME)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", None if auto_pad == "VALID" else pads, 2 * rank, 0)
    extras = per_axis("output_padding", output_padding, rank, 0)
    # onnxruntime also takes an output_shape that starts with the batch and the channels.
    wanted = output_shape and per_axis("output_shape", output_shape[-rank:], rank, 0)
    leave_to_stock(auto_pad in ("NOTSET", "VALID") or (auto_pad in SAME and x.is_static))
    # Stock multiplies the zeros that it inserts. In a vocoder, that is over ten times as slow.
    leave_to_stock(rank > 1 or strides == [1] or isinstance(x.shape[2], int))
    leave_to_stock(not wanted and rank <= 3 and not is_depthwise(w, group) and not x.dtype.is_half)

    # The op is the gradient of a convolution, whose window slides over our result.
    window = []
    for axis, (size, kernel, stride, dilation) in enumerate(
        zip(x.shape[2:], w.shape[2:], strides, dilations)
    ):
        reach = (kernel - 1) * dilation
        whole = (size - 1) * stride + reach + 1 + extras[axis]
        before: Size = pads[axis]
        length = whole - before - pads[rank + axis]
        if wanted or auto_pad in SAME:
            length = wanted[axis] if wanted else ops.minimum(size * stride, whole)
            before = split_padding(ops.maximum(whole - length, 0), auto_pad)[0]
        if isinstance(length, int) and length < 0:
            raise InvalidModel(f"the pads {pads} are larger than its result")
        window.append(Slide(length, kernel, stride, dilation, before, whole - length - before))
        leave_to_stock(window[-1].is_symmetric and (before <= reach) is True)
    y = _spread(x.widen(), w.widen(), window, group)
    return y if bias is None else y + along(ops.with_shape(bias, y.shape[1:2]).widen(), 1, y.rank)


def _spread(x: Tensor, w: Tensor, window: Sequence[Slide], group: int) -> Tensor:
    """A transposed convolution that multiplies no inserted zeros.

    Results that are a stride apart use the same taps. So each such phase is a channel of a forward
    convolution, and the phases are interleaved afterwards.
    """
    rank, inner, outer = len(window), w.shape[0] // group, w.shape[1]
    strides, forward = [slide.stride for slide in window], []
    for axis, slide in enumerate(window):
        size, stride = x.shape[2 + axis], slide.stride
        dilation = slide.dilation if stride == 1 else 1
        taps = slide.kernel if stride == 1 else (slide.span + stride - 1) // stride
        w = _by_phase(w, 2 + 2 * axis, slide, taps)
        reach = (taps - 1) * dilation
        needed = (slide.before + slide.size + stride - 1) // stride - size
        forward.append(Slide(size, taps, 1, dilation, reach, ops.maximum(needed, reach)))
    w = w.reshape([group, inner, *w.shape[1:]])
    w = w.transpose([0, 2, *range(4, w.rank, 2), 1, *range(3, w.rank, 2)])
    w = w.reshape([group * outer * ops.product(strides), inner, *(slide.kernel for slide in forward)])
    if not all(slide.has_static_pads for slide in forward):
        x = ops.pad(x, [(slide.before, slide.after) for slide in forward])
        forward = [Slide(n, s.kernel, 1, s.dilation, 0, 0) for n, s in zip(x.shape[2:], forward)]
    y = convolve_window(x, w, None, forward, group).reshape(
        [x.shape[0], group * outer, *strides, *counts(forward)]
    )
    y = y.transpose([0, 1, *(axis + shift for axis in range(2, 2 + rank) for shift in (rank, 0))])
    y = y.reshape([*y.shape[:2], *(count * stride for count, stride in zip(counts(forward), strides))])
    for axis, slide in enumerate(window, 2):
        y = ops.narrow(y, axis, slide.before, slide.size)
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


@rules.rule(
    "CausalConvWithState",
    (27, 29),
    reason="stock has no converter",
    witness="(float[1,2,4] x, float[2,1,3] w) => (float[1,2,4] y, float[1,2,2] s)"
    " { y, s = CausalConvWithState(x, w) }",
)
def causal_conv_with_state(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> list[Tensor]:
    return convolve_causally(x, w, bias, past, activation=activation, dilation=dilation)
