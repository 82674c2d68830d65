"""Ops from codes to codes, as onnxruntime's quantiser writes them in its QOperator format.

Its kernels differ in whether the zero point is added before or after rounding, which decides ties.
"""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import DType, InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.convolution import convolve
from tmpatch_passes.lib.quantization import centered, dequantized, multiply_add, saturated, scalar
from tmpatch_passes.lib.windows import Ints, Slide, counts, padded, slides, spatial_shape

rules = RuleSet("decompose-microsoft-qlinear", "QLinearAdd, QLinearSoftmax and their kin", "com.microsoft")


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return dequantized(x, scalar(scale), None if zero is None else scalar(zero))


def _offset(zero: Tensor | None) -> Tensor:
    return ops.constant(0.0) if zero is None else scalar(zero).to(ops.F32)


def _codes(x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return saturated(x / scalar(scale), _offset(zero), dtype)


def _requantized(
    x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None
) -> Tensor:
    return _codes(_real(x, scale, zero), y_scale, y_zero, x.dtype)


def _required(y_scale: Tensor | None) -> Tensor:
    if y_scale is None:
        raise InvalidModel("it needs a scale for its result")
    return scalar(y_scale)


def _second_operand(b: Tensor | None, scale: Tensor | None) -> tuple[Tensor, Tensor]:
    if b is None or scale is None:
        raise InvalidModel("it needs a second operand, and its scale")
    return b, scale


@rules.rule("QuantizeLinear", 1, same_as_standard=True)
def quantize_linear_of_onnxruntime(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    y: Tensor = ops.onnx("QuantizeLinear", x, scale, zero, axis=axis, opset=21, domain="", outputs=1)
    return y


@rules.rule("DequantizeLinear", 1, same_as_standard=True)
def dequantize_linear_of_onnxruntime(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1
) -> Tensor:
    y: Tensor = ops.onnx("DequantizeLinear", x, scale, zero, axis=axis, opset=21, domain="", outputs=1)
    return y


@rules.rule("QLinearAdd", 1)
def qlinear_add(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    b, b_scale = _second_operand(b, b_scale)
    a_ratio, b_ratio = (scalar(scale) / _required(y_scale) for scale in (a_scale, b_scale))
    fixed = _offset(y_zero) - multiply_add(_offset(a_zero), a_ratio, b_ratio * _offset(b_zero))
    return saturated(multiply_add(a, a_ratio, multiply_add(b, b_ratio, fixed)), None, a.dtype)


@rules.rule("QLinearMul", 1)
def qlinear_mul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    b, b_scale = _second_operand(b, b_scale)
    ratio = scalar(a_scale) * scalar(b_scale) / _required(y_scale)
    return saturated(centered(a, a_zero) * centered(b, b_zero) * ratio + _offset(y_zero), None, a.dtype)


@rules.rule("QLinearSigmoid", 1)
def qlinear_sigmoid(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
) -> Tensor:
    return _codes(ops.sigmoid(_real(x, scale, zero)), _required(y_scale), y_zero, x.dtype)


@rules.rule("QLinearLeakyRelu", 1)
def qlinear_leaky_relu(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    real = _real(x, scale, zero)
    return _codes(ops.where(real < 0, real * alpha, real), _required(y_scale), y_zero, x.dtype)


@rules.rule("QLinearSoftmax", 1)
def qlinear_softmax(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    """onnxruntime counts only the whole steps of the result that fit into 1."""
    axes = list(range(x.axis(axis), x.rank)) if opset < 13 else [axis]
    codes = x.to(ops.F32)
    weights = ops.exp((codes - codes.max(axes, keepdims=True)) * scalar(scale))
    steps = weights * ops.floor(1 / _required(y_scale)) / weights.sum(axes, keepdims=True)
    return saturated(steps, _offset(y_zero), x.dtype)


def _mean(
    x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None, axes: Sequence[int]
) -> Tensor:
    count = ops.product(x.shape[axis] for axis in axes)
    ratio = scalar(scale) / (y_scale * count)
    return saturated(centered(x, zero).sum(axes, keepdims=True) * ratio, _offset(y_zero), x.dtype)


@rules.rule("QLinearGlobalAveragePool", 1)
def qlinear_global_average_pool(
    x: Tensor, scale: Tensor, zero: Tensor, y_scale: Tensor, y_zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    first = 1 if channels_last else 2
    return _mean(x, scale, zero, scalar(y_scale), y_zero, range(first, first + len(spatial_shape(x))))


@rules.rule("QLinearReduceMean", 1)
def qlinear_reduce_mean(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    axes: list[int],
    keepdims: int,
) -> Tensor:
    """The sum is divided once, so that a mean half way between two codes stays a tie."""
    axes = sorted({x.axis(axis) for axis in axes or range(x.rank)})
    total = centered(x, zero).sum(axes, keepdims=True).to(ops.F32) * scalar(scale)
    y = _codes(total / ops.product(x.shape[axis] for axis in axes), _required(y_scale), y_zero, x.dtype)
    return y if keepdims else ops.squeeze(y, axes)


@rules.rule("QLinearAveragePool", 1)
def qlinear_average_pool(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Means often fall half way between two codes, so the sum is divided once, as onnxruntime does."""
    x = ops.moveaxis(x, -1, 1) if channels_last else x
    sizes, y_scale = spatial_shape(x), _required(y_scale)
    window = slides(sizes, kernel_shape, strides, None, pads, auto_pad, ceil_mode)
    # A window that is the whole image rounds as a global pool does. With dynamic sizes, only a run tells.
    gaps = [gap for n, slide in zip(sizes, window) for gap in (n - slide.kernel, slide.before, slide.after)]
    if all(gap == 0 for gap in gaps):
        y = _mean(x, scale, zero, y_scale, y_zero, range(2, x.rank))
    else:
        count = (
            ops.product(kernel_shape)
            if count_include_pad
            else _window_sum(ops.full([1, 1, *sizes], 1, ops.F32), window)
        )
        steps = _window_sum(_real(x, scale, zero), window) / count / y_scale
        y = saturated(steps + _offset(y_zero), None, x.dtype)
        if not any(gap for gap in gaps if isinstance(gap, int)):
            is_whole = ops.equal(abs(ops.constant(gaps)).sum(), 0)
            y = ops.where(is_whole, _mean(x, scale, zero, y_scale, y_zero, range(2, x.rank)), y)
    return ops.moveaxis(y, 1, -1) if channels_last else y


def _window_sum(x: Tensor, window: Sequence[Slide]) -> Tensor:
    (batch, channels), kernel = x.shape[:2], [slide.kernel for slide in window]
    planes = padded(x.reshape([batch * channels, 1, *x.shape[2:]]), window)
    sums = convolve(planes, ops.full([1, 1, *kernel], 1, x.dtype), strides=[slide.stride for slide in window])
    return ops.with_shape(sums, [batch * channels, 1, *counts(window)]).reshape(
        [batch, channels, *counts(window)]
    )


@rules.rule("QLinearConcat", 1)
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3:
        raise InvalidModel("each of its operands must come with a scale and a zero point")
    parts = zip(triples[::3], triples[1::3], triples[2::3])
    return ops.concat([_requantized(*part, y_scale, y_zero) for part in parts], axis)


@rules.rule("QLinearWhere", 1)
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    real = ops.where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _codes(real, y_scale, y_zero, a.dtype)
