"""Products and convolutions of codes, each one op on int32."""

from __future__ import annotations

from tmpatch import Tensor, leave_to_stock, ops
from tmpatch_passes.lib import quantization
from tmpatch_passes.lib.small_floats import round_to
from tmpatch_passes.lib.stock import family
from tmpatch_passes.lib.windows import Ints, slides

rules = family("repair-onnx-integer-products", "MatMulInteger, ConvInteger, QLinearMatMul and QLinearConv")


def _are_scalars(*zeros: Tensor | None) -> bool:
    return all(zero is not None and zero.rank == 0 for zero in zeros)


@rules.rule(
    "MatMulInteger",
    10,
    reason="stock reads uint8 as signed if there are no zero points, and takes those of rows for columns'",
    witness="(uint8[1,2] a = {200, 3}, uint8[2,1] b = {130, 7}) => (int32[1,1] y) { y = MatMulInteger(a, b) }",
)
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    leave_to_stock(_are_scalars(a_zero, b_zero) and a.rank == b.rank == 2 and 0 not in a.shape + b.shape)
    leave_to_stock(not (a.is_constant and b.is_constant))
    return quantization.integer_product(a, a_zero, b, b_zero)


@rules.rule(
    "ConvInteger",
    10,
    reason="stock lacks uneven pads, auto_pad and a zero point for each filter",
    witness="(uint8[1,1,3,3] x, uint8[1,1,2,2] w) => (int32[1,1,3,2] y) { y = ConvInteger<pads=[1,0,0,0]>(x, w) }",
)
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
    y = quantization.integer_convolution(
        x, x_zero, w, w_zero, group=group, kernel_shape=kernel_shape, **placing
    )
    window = slides(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    leave_to_stock(_are_scalars(x_zero, w_zero) and x.rank == 4 and group == 1 and w.is_static)
    leave_to_stock(auto_pad == "NOTSET" and all(slide.is_symmetric for slide in window) and 0 not in x.shape)
    leave_to_stock(not any(slide.stops_short for slide in window))
    return y


@rules.rule(
    "QLinearMatMul",
    (10, 21),
    name="qlinear_matmul",
    reason="stock fails on vectors and on batches that broadcast, and scales in another order",
    witness="""(uint8[3] a, float[2] s = {0.5, 0.25}, uint8[2] z, uint8[3,2] b, float t = {0.125}, uint8 o = {3})
        => (uint8[2] y) { y = QLinearMatMul(a, t, o, b, s, z, t, o) }""",
)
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


@rules.rule(
    "QLinearConv",
    10,
    reason="stock rounds otherwise, and lacks uneven pads and auto_pad",
    witness="""(uint8[1,1,3,3] x, uint8[1,1,2,2] w, float s = {0.125}, uint8 z = {3}) => (uint8[1,1,3,2] y)
        { y = QLinearConv<pads=[1,0,0,0]>(x, s, z, w, s, z, s, z) }""",
)
@rules.rule(
    "QLinearConv",
    1,
    domain="com.microsoft",
    name="qlinear_conv_of_onnxruntime",
    reason="stock ignores channels_last",
    witness="""(uint8[1,3,3,2] x, uint8[1,2,2,2] w, float s = {0.125}, uint8 z = {3}) => (uint8[1,2,2,1] y)
        { y = com.microsoft.QLinearConv<channels_last=1>(x, s, z, w, s, z, s, z) }""",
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
