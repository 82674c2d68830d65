"""Comparisons, selection, and logical and bitwise ops."""

from __future__ import annotations

import operator
from collections.abc import Callable

from tmpatch import InvalidModel, Tensor, leave_to_stock, ops
from tmpatch_passes.stock import broadcasts_statically, family

rules = family("repair-onnx-logic", "Comparisons, Where, and logical and bitwise ops")


def _binary(
    op: str, versions: tuple[int, ...], formula: Callable[[Tensor, Tensor], Tensor], type: str
) -> None:
    result = type if op.startswith("Bitwise") else "bool"

    @rules.rule(
        op,
        versions,
        name=op.lower(),
        reason="stock does not broadcast a dynamic dim that turns out to be 1",
        witness=f"({type}[N] a = {{1}}, {type}[3] b) => ({result}[3] y) {{ y = {op}(a, b) }}",
    )
    def binary(a: Tensor, b: Tensor) -> Tensor:
        leave_to_stock(broadcasts_statically(a, b))
        return formula(a, b)


_binary("Less", (7, 9, 13), operator.lt, "float")
_binary("Greater", (7, 9, 13), operator.gt, "float")
_binary("LessOrEqual", (12, 16), operator.le, "float")
_binary("GreaterOrEqual", (12, 16), operator.ge, "float")
_binary("And", (7,), operator.and_, "bool")
_binary("Or", (7,), operator.or_, "bool")
_binary("Xor", (7,), operator.xor, "bool")
_binary("BitwiseAnd", (18,), operator.and_, "int32")
_binary("BitwiseOr", (18,), operator.or_, "int32")
_binary("BitwiseXor", (18,), operator.xor, "int32")


@rules.rule(
    "Equal",
    (7, 11, 13, 19),
    reason="stock folds x == x to true, though x may be NaN",
    witness="(float[2] x = {nan, 1}) => (bool[2] y) { y = Equal(x, x) }",
)
def equal(a: Tensor, b: Tensor) -> Tensor:
    # Two computed floats may turn out to be one value once stock has merged common subexpressions.
    may_be_same = a.dtype.is_float and a.shape == b.shape and a.is_constant == b.is_constant
    leave_to_stock(broadcasts_statically(a, b) and not may_be_same)
    return ops.equal(a, b)


@rules.rule("Not", 1, name="not", reason="stock is not trusted with empty tensors")
@rules.rule("BitwiseNot", 18, name="bitwise_not", reason="stock is not trusted with empty tensors")
def invert(x: Tensor) -> Tensor:
    leave_to_stock()
    return ~x


@rules.rule(
    "BitShift",
    (11, 28),
    reason="stock shifts the top bit of an unsigned integer in from the left, and wraps large counts",
    witness='(uint8[1] x = {200}, uint8[1] n = {1}) => (uint8[1] y) { y = BitShift<direction="RIGHT">(x, n) }',
    witness_opset=11,
)
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidModel(f"direction must be LEFT or RIGHT, not {direction!r}")
    fits = (count >= 0) & (count < x.dtype.bits)
    count = ops.where(fits, count, x.dtype.bits - 1)
    if direction == "RIGHT" and not x.dtype.is_unsigned:
        return x >> count
    return ops.where(fits, x >> count if direction == "RIGHT" else x << count, 0)


@rules.rule(
    "Where",
    (9, 16),
    reason="stock does not broadcast a dynamic dim that turns out to be 1",
    witness="(bool[N] c = {1}, float[3] a, float[3] b) => (float[3] y) { y = Where(c, a, b) }",
)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    leave_to_stock(broadcasts_statically(condition, x, y) and not ops.are_identical(x, y))
    return ops.where(condition, x, y)


@rules.rule("IsNaN", (9, 13, 20), reason="stock is not trusted with 8-bit floats")
def is_nan(x: Tensor) -> Tensor:
    leave_to_stock()
    return ops.isnan(x)


@rules.rule("IsInf", (10, 20), reason="stock is not trusted with 8-bit floats or one sign alone")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    leave_to_stock(detect_negative and detect_positive)
    negative, positive = ops.equal(x, float("-inf")), ops.equal(x, float("inf"))
    return (negative & bool(detect_negative)) | (positive & bool(detect_positive))
