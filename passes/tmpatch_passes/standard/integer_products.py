"""Products and convolutions of codes, each one op on int32."""

from __future__ import annotations

from tmpatch import RuleSet, Tensor, ops
from tmpatch_passes.lib import quantization
from tmpatch_passes.lib.small_floats import round_to
from tmpatch_passes.lib.windows import Ints

rules = RuleSet(
    "decompose-onnx-integer-products", "MatMulInteger, ConvInteger, QLinearMatMul and QLinearConv"
)


@rules.rule("MatMulInteger", 10)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return quantization.integer_product(a, a_zero, b, b_zero)


@rules.rule("ConvInteger", 10)
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    placing = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    return quantization.integer_convolution(
        x, x_zero, w, w_zero, group=group, kernel_shape=kernel_shape, **placing
    )


@rules.rule("QLinearMatMul", (10, 21), name="qlinear_matmul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    ratio = quantization.product_scale(a, a_scale, b, b_scale) / quantization.per_row(y_scale).widen()
    steps, y_zero = (
        quantization.integer_product(a, a_zero, b, b_zero).to(ops.F32) * ratio,
        quantization.per_row(y_zero),
    )
    if y_zero.dtype.is_float:
        return round_to(steps + y_zero, y_zero.dtype)
    return quantization.saturated(steps, y_zero, y_zero.dtype)


@rules.rule("QLinearConv", 10)
@rules.rule(
    "QLinearConv", 1, domain="com.microsoft", name="qlinear_conv_of_onnxruntime", same_as_standard=True
)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    x = ops.moveaxis(x, -1, 1) if channels_last else x
    placing = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    sums = quantization.integer_convolution(
        x, x_zero, w, w_zero, group=group, kernel_shape=kernel_shape, **placing
    )
    if bias is not None:
        sums = sums + quantization.per_channel(ops.with_shape(bias, sums.shape[1:2]), 1, sums)
    ratio = (
        quantization.scalar(x_scale)
        * quantization.per_channel(w_scale, 1, sums)
        / quantization.scalar(y_scale)
    )
    y = quantization.saturated(sums.to(ops.F32) * ratio, quantization.scalar(y_zero), y_zero.dtype)
    return ops.moveaxis(y, 1, -1) if channels_last else y
