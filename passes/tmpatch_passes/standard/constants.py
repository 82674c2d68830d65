"""Ops that make a tensor from attributes and sizes alone."""

from __future__ import annotations

import numpy as np

from tmpatch import DType, InvalidModel, RuleSet, Tensor, Unsupported, ops

rules = RuleSet("decompose-onnx-constants", "Constant, ConstantOfShape, Range and EyeLike")


@rules.rule("Constant", (1, 9, 11, 12, 13, 19, 21, 23, 24, 25))
def constant(
    *,
    value: Tensor | None,
    value_int: int | None,
    value_ints: list[int] | None,
    value_float: float | None,
    value_floats: list[float] | None,
    value_string: str | None,
    value_strings: list[str] | None,
) -> Tensor:
    if value_string is not None or value_strings is not None:
        raise Unsupported("MLIR tensors cannot hold strings; do that step outside the model")
    if sum(form is not None for form in (value, value_int, value_ints, value_float, value_floats)) != 1:
        raise InvalidModel("it must have exactly one value attribute")
    if value is not None:
        return value
    if value_int is not None or value_ints is not None:
        return ops.constant(np.array(value_ints if value_int is None else value_int, np.int64))
    return ops.constant(value_floats if value_float is None else value_float, ops.F32)


@rules.rule("ConstantOfShape", (9, 20, 21, 23, 24, 25))
def constant_of_shape(shape: Tensor, *, value: Tensor | None) -> Tensor:
    fill = ops.constant(0.0) if value is None else value
    return ops.full(shape.ints(), fill, fill.dtype)


@rules.rule("Fill", 1, domain="tmpatch")
def narrow_fill(value: Tensor, shape: Tensor) -> Tensor:
    """How the importer spells a ConstantOfShape of a narrow type."""
    return ops.broadcast_to(value, shape.ints())


@rules.rule("Range", (11, 27))
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = DType.from_onnx(stash_type) if start.dtype.is_half else start.dtype
    start, limit, delta = (x.reshape([]).to(dtype) for x in (start, limit, delta))
    is_zero = ops.equal(delta, 0).to(ops.I64).item() if dtype.is_float else ops.equal(delta.item(), 0)
    ops.require(1 - is_zero, "delta is 0")
    if dtype.is_float:
        count = ops.ceil((limit - start).to(ops.F64) / delta.to(ops.F64)).to(ops.I64).item()
    else:
        count = -((start.item() - limit.item()) // delta.item())
    steps = ops.arange(ops.maximum(count, 0), dtype)
    return steps if _equals(start, 0) and _equals(delta, 1) else steps * delta + start


def _equals(x: Tensor, number: int) -> bool:
    return x.is_constant and bool(x.numpy() == number)


@rules.rule("EyeLike", (9, 22))
def eye_like(x: Tensor, *, dtype: int | None, k: int) -> Tensor:
    if x.rank != 2:
        raise InvalidModel(f"its input must be a matrix, but is {x}")
    target = x.dtype if dtype is None else DType.from_onnx(dtype)
    diagonal = ops.equal(ops.iota(x.shape, 0) + k, ops.iota(x.shape, 1))
    return diagonal.to(target)
