"""Conv, ConvTranspose and CausalConvWithState."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.convolution import (
    checked_weights,
    convolve,
    convolve_causally,
    convolve_phases,
)
from tmpatch_passes.lib.windows import (
    Ints,
    Slide,
    along,
    transposed_slides,
)

rules = RuleSet("decompose-onnx-convolution", "Conv, ConvTranspose and CausalConvWithState")


@rules.rule("Conv", (1, 11, 22))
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
    return convolve(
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


@rules.rule("ConvTranspose", (1, 11, 22))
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
    w = checked_weights(x, w, kernel_shape, group)
    x = ops.with_shape(x, (x.shape[0], w.shape[0], *x.shape[2:]))
    window = transposed_slides(
        x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad, output_padding, output_shape
    )
    y = _spread(x.widen(), w.widen(), window, group)
    return y if bias is None else y + along(ops.with_shape(bias, y.shape[1:2]).widen(), 1, y.rank)


def _spread(x: Tensor, w: Tensor, window: Sequence[Slide], group: int) -> Tensor:
    """A transposed convolution that multiplies no inserted zeros.

    Results that are a stride apart use the same taps. So each such phase is a channel of a forward
    convolution, and the phases are interleaved afterwards.
    """
    inner, outer = w.shape[0] // group, w.shape[1]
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
    y = convolve_phases(x, w, forward, strides, group)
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


@rules.rule("CausalConvWithState", (27, 29))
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
