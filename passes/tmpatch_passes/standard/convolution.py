"""Conv, ConvTranspose and CausalConvWithState."""

from __future__ import annotations

from tmpatch import RuleSet, Tensor, ops
from tmpatch_passes.lib.convolution import (
    checked_weights,
    convolve,
    convolve_causally,
    spread,
)
from tmpatch_passes.lib.windows import (
    Ints,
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
    y = spread(x.widen(), w.widen(), window, group)
    return y if bias is None else y + along(ops.with_shape(bias, y.shape[1:2]).widen(), 1, y.rank)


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
