"""A convolution or a matmul of dequantised 8-bit operands, computed on their codes.

sums = (x - x_zero) · (w - w_zero) + b          in int32, where b's scale is x_scale · w_scale
y    = sums · x_scale · w_scale                 or, where it is quantised again,
y    = round(sums · x_scale · w_scale / y_scale) + y_zero

Quantising keeps the order, so a Relu or a Clip before it becomes a Clip of the codes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tmpatch import DType, Match, Tensor, Term, match, ops, pattern
from tmpatch_passes.patterns.common import number, only_if

_LARGEST_TERM = 255 * 255


def _quantized_product(
    x: Term,
    x_scale: Term,
    x_zero: Term,
    w: Term,
    w_scale: Term,
    w_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    low: Term,
    high: Term,
    y_scale: Term,
    y_zero: Term,
) -> Term:
    x, w = match.DequantizeLinear(x, x_scale, x_zero), match.DequantizeLinear(w, w_scale, w_zero)
    b = match.DequantizeLinear(b, b_scale, b_zero) | b
    y = match.Conv(x, w, b) | match.Gemm(x, w, b, alpha=1.0, beta=1.0) | x @ w
    return y | match.QuantizeLinear(y | match.Relu(y) | match.Clip(y, low, high), y_scale, y_zero)


@pattern(_quantized_product, flag="fuse-qdq", optional=True, shared=["DequantizeLinear"])
def fuse_qdq(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor | None,
    b: Tensor | None,
    b_scale: Tensor | None,
    b_zero: Tensor | None,
    low: Tensor | None,
    high: Tensor | None,
    y_scale: Tensor | None,
    y_zero: Tensor | None,
    *,
    transA: int = 0,
    transB: int = 0,
    precision: int = 0,
    matched: Match,
) -> Tensor:
    """The integer ops, from Conv, MatMul or Gemm between DequantizeLinear and QuantizeLinear"""
    is_conv, dequantizers = "Conv" in matched, matched.all("DequantizeLinear")
    only_if(
        all(each.results[0].dtype is ops.F32 for each in dequantizers),
        "the model does not compute in float32",
    )
    only_if(not any(each.attributes.get("block_size") for each in dequantizers), "the scales are for blocks")
    only_if(w.rank >= 2 and x_scale.size == 1, "the weights are a vector, or the input has several scales")
    channel_axis = 0 if is_conv or transB else w.rank - 1
    if w_scale.size != 1:
        node = next(each for each in dequantizers if each.inputs[1] is w_scale)
        only_if(
            (is_conv or w.rank == 2) and w.axis(node.attributes["axis"]) == channel_axis,
            "the weights' scales are not for the output's channels",
        )
    x_steps, w_steps = _steps(x_scale, x_zero, x.dtype), _steps(w_scale, w_zero, w.dtype)
    scale = x_steps.scale.numpy() * w_steps.scale.numpy()

    float_bias, b = (b, None) if b_scale is None else (None, _integer_bias(b, b_scale, b_zero, scale))
    depth = ops.product(w.shape[1:]) if channel_axis == 0 else w.shape[-2]
    largest_bias = 0 if b is None else int(abs(b.numpy().astype(np.int64)).max(initial=0))
    only_if(
        isinstance(depth, int) and depth * _LARGEST_TERM + largest_bias < 2**31,
        "the sums could overflow int32",
    )

    window = matched["Conv"].attributes if is_conv else {}
    if y_scale is None:
        if is_conv:
            sums = ops.onnx("ConvInteger", x, w, x_steps.zero, w_steps.zero, **window)
        else:
            x, w = (
                each.transpose([1, 0]) if is_turned else each
                for each, is_turned in ((x, transA), (w, transB))
            )
            sums = ops.onnx("MatMulInteger", x, w, x_steps.zero, w_steps.zero)

        def along(values: Tensor) -> Tensor:
            return values.reshape([-1, *[1] * (x.rank - 2)]) if is_conv else values

        y = (sums if b is None else sums + along(b)).to(ops.F32) * along(ops.constant(scale))
        return y if float_bias is None else y + along(float_bias)

    only_if(float_bias is None, "the bias is not in steps of the sums")
    only_if(
        y_scale.size == 1 and precision in (0, ops.F32.code),
        "the result has several scales, or is divided in another type",
    )
    y_steps = _steps(y_scale, y_zero, matched.result.dtype)
    if is_conv:
        y = ops.onnx("QLinearConv", x, *x_steps, w, *w_steps, *y_steps, b, **window)
    elif "Gemm" in matched:
        y = ops.onnx(
            "QGemm",
            x,
            *x_steps,
            w,
            *w_steps,
            b,
            *y_steps,
            domain="com.microsoft",
            transA=transA,
            transB=transB,
        )
    else:
        y = ops.onnx("QLinearMatMul", x, *x_steps, w, *w_steps, *y_steps)
    if "Relu" in matched:
        return ops.onnx("Clip", y, y_steps.zero)
    if "Clip" in matched:
        only_if(matched["Clip"].opset >= 11, "the bounds are attributes")
        return ops.onnx("Clip", y, _code_of(low, y_steps), _code_of(high, y_steps))
    return y


class _Steps(NamedTuple):
    """Scalars, or vectors along the channels."""

    scale: Tensor
    zero: Tensor


def _steps(scale: Tensor, zero: Tensor | None, dtype: DType) -> _Steps:
    only_if(dtype in (ops.I8, ops.U8), f"the codes are {dtype}")
    only_if(scale.is_constant and scale.dtype is ops.F32, "a scale is not a constant float32")
    only_if(
        ((scale.numpy() > 2.0**-40) & (scale.numpy() < 2.0**40)).all(),
        "a scale is not positive, or is extreme",
    )
    shape = [] if scale.size == 1 else scale.shape
    zero = ops.constant(np.zeros(shape), dtype) if zero is None else zero.reshape(shape)
    return _Steps(ops.constant(scale.numpy().reshape(shape)), zero)


def _integer_bias(b: Tensor | None, scale: Tensor, zero: Tensor | None, wanted: np.ndarray) -> Tensor:
    assert b is not None
    only_if(
        b.dtype is ops.I32 and b.rank == 1 and b.is_constant, "the bias is not a constant vector of int32"
    )
    only_if(zero is None or (zero.is_constant and not zero.numpy().any()), "the bias has a zero point")
    only_if(
        scale.is_constant and np.allclose(scale.numpy(), wanted, rtol=1e-6, atol=0),
        "the bias has a scale of its own",
    )
    return b


def _code_of(bound: Tensor | None, steps: _Steps) -> Tensor | None:
    if bound is None:
        return None
    only_if(not math.isnan(number(bound)), "a bound is NaN")
    code: Tensor = ops.onnx("QuantizeLinear", bound.reshape([]), *steps)
    return code
