"""Between floats and codes."""

from __future__ import annotations

from tmpatch import DType, InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib import quantization
from tmpatch_passes.lib.small_floats import round_to

rules = RuleSet("decompose-onnx-quantization", "QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear")

_VERSIONS = (10, 13, 19, 21, 23, 24, 25, 28)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, in a shape that broadcasts to `x`."""
    if block_size < 0:
        raise InvalidModel(f"block_size cannot be {block_size}")
    if not block_size and not -x.rank <= axis < x.rank and not parameter.is_static:
        return quantization.scalar(parameter)  # Without that axis, it can only be for the whole tensor.
    if not block_size or parameter.size == 1:
        return quantization.per_channel(parameter, axis, x)
    axis = x.axis(axis)
    blocks = quantization.block_count(x.shape[axis], block_size)
    parameter = ops.with_shape(parameter, [*x.shape[:axis], blocks, *x.shape[axis + 1 :]])
    return quantization.repeated(parameter, axis, block_size, x.shape[axis])


@rules.rule("QuantizeLinear", _VERSIONS)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """Like onnxruntime, it divides in float32 unless `precision` names another type."""
    dtype = DType.from_onnx(output_dtype) if output_dtype else ops.U8 if zero is None else zero.dtype
    if zero is not None and zero.dtype is not dtype:
        raise InvalidModel(f"output_dtype is {dtype}, but the zero point is {zero}")
    real = DType.from_onnx(precision) if precision else ops.F32
    if not real.is_float or real.is_narrow:
        raise InvalidModel(f"precision must name a float type of at least 16 bits, not {real}")
    divisor = _spread(scale, x, axis, block_size)
    steps = (x.to(real).widen() / divisor.to(real).widen()).to(real).widen()
    zero = None if zero is None else _spread(zero, x, axis, block_size)
    if dtype.is_integer:
        return ops.with_shape(quantization.saturated(steps, zero, dtype), x.shape)
    return ops.with_shape(round_to(steps if zero is None else steps + zero, dtype, saturate), x.shape)


@rules.rule("DequantizeLinear", _VERSIONS)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    is_symmetric = zero is not None and zero.is_constant and not zero.numpy().any()
    zero = None if zero is None else _spread(zero, x, axis, block_size)
    zero = None if is_symmetric else zero
    y = ops.with_shape(quantization.dequantized(x, _spread(scale, x, axis, block_size), zero), x.shape)
    return y.to(DType.from_onnx(output_dtype) if output_dtype else scale.dtype.storage)


@rules.rule("DynamicQuantizeLinear", 11)
def dynamic_quantize_linear(x: Tensor) -> list[Tensor]:
    return list(quantization.quantized_by_range(x))
