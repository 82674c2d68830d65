"""Comparisons, selection, and logical and bitwise ops."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from tmpatch import InvalidModel, Tensor, leave_to_stock, ops
from tmpatch_passes.lib.stock import ONLY_TYPES, broadcasts_statically, family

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
        witness=f"({type}[n1] a = {{1}}, {type}[3] b) => ({result}[3] y) {{ y = {op}(a, b) }}",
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


@rules.rule("Not", 1, name="not", reason=ONLY_TYPES)
@rules.rule("BitwiseNot", 18, name="bitwise_not", reason=ONLY_TYPES)
def invert(x: Tensor) -> Tensor:
    leave_to_stock()
    return ~x


@rules.rule(
    "BitShift",
    (11, 28),
    reason="stock's result is undefined where the count is not below the type's width",
    witness='(uint32[1] x = {200}, uint32[1] n = {33}) => (uint32[1] y) { y = BitShift<direction="LEFT">(x, n) }',
    witness_opset=28,
)
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidModel(f"direction must be LEFT or RIGHT, not {direction!r}")
    leave_to_stock(
        broadcasts_statically(x, count)
        and count.is_constant
        and all(0 <= n < x.dtype.bits for n in np.unique(count.numpy()))
    )
    fits = (count >= 0) & (count < x.dtype.bits)
    count = ops.where(fits, count, x.dtype.bits - 1)
    if direction == "RIGHT" and not x.dtype.is_unsigned:
        return x >> count
    return ops.where(fits, x >> count if direction == "RIGHT" else x << count, 0)


@rules.rule(
    "Where",
    (9, 16),
    reason="stock does not broadcast a dynamic dim that turns out to be 1, nor two equal sides",
    witness="(bool[n1] c = {1}, float[3] a, float[3] b) => (float[3] y) { y = Where(c, a, b) }",
)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    result = ops.where(condition, x, y)
    # Stock folds two equal sides to one, and computed ones may be equal once it has merged subexpressions.
    may_be_same = ops.are_identical(x, y) or (x.shape == y.shape and not x.is_constant and not y.is_constant)
    leave_to_stock(broadcasts_statically(condition, x, y) and not (may_be_same and x.shape != result.shape))
    return result


@rules.rule(
    "IsNaN",
    (9, 13, 20),
    reason="stock's pipeline cannot compute with narrow types",
    witness="(float[2] x = {nan, 1}) => (bool[2] y) { small = Cast<to=17>(x) y = IsNaN(small) }",
)
def is_nan(x: Tensor) -> Tensor:
    leave_to_stock()
    return ops.isnan(x)


@rules.rule(
    "IsInf",
    (10, 20),
    reason="stock's pipeline cannot compute with narrow types",
    witness="(float[2] x = {inf, 1}) => (bool[2] y) { small = Cast<to=19, saturate=0>(x) y = IsInf(small) }",
)
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    leave_to_stock()
    negative, positive = ops.equal(x, float("-inf")), ops.equal(x, float("inf"))
    return (negative & bool(detect_negative)) | (positive & bool(detect_positive))
