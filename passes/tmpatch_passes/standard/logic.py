"""Comparisons, selection, and logical and bitwise ops."""

from __future__ import annotations

import operator
from collections.abc import Callable

from tmpatch import InvalidModel, RuleSet, Tensor, ops

rules = RuleSet("decompose-onnx-logic", "Comparisons, Where, and logical and bitwise ops")


def _binary(op: str, versions: tuple[int, ...], formula: Callable[[Tensor, Tensor], Tensor]) -> None:
    @rules.rule(op, versions, name=op.lower())
    def binary(a: Tensor, b: Tensor) -> Tensor:
        return formula(a, b)


_binary("Less", (7, 9, 13), operator.lt)
_binary("Greater", (7, 9, 13), operator.gt)
_binary("LessOrEqual", (12, 16), operator.le)
_binary("GreaterOrEqual", (12, 16), operator.ge)
_binary("And", (7,), operator.and_)
_binary("Or", (7,), operator.or_)
_binary("Xor", (7,), operator.xor)
_binary("BitwiseAnd", (18,), operator.and_)
_binary("BitwiseOr", (18,), operator.or_)
_binary("BitwiseXor", (18,), operator.xor)


@rules.rule("Equal", (7, 11, 13, 19))
def equal(a: Tensor, b: Tensor) -> Tensor:
    return ops.equal(a, b)


@rules.rule("Not", 1, name="not")
@rules.rule("BitwiseNot", 18, name="bitwise_not")
def invert(x: Tensor) -> Tensor:
    return ~x


@rules.rule("BitShift", (11, 28))
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidModel(f"direction must be LEFT or RIGHT, not {direction!r}")
    fits = (count >= 0) & (count < x.dtype.bits)
    count = ops.where(fits, count, x.dtype.bits - 1)
    if direction == "RIGHT" and not x.dtype.is_unsigned:
        return x >> count
    return ops.where(fits, x >> count if direction == "RIGHT" else x << count, 0)


@rules.rule("Where", (9, 16))
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ops.where(condition, x, y)


@rules.rule("IsNaN", (9, 13, 20))
def is_nan(x: Tensor) -> Tensor:
    return ops.isnan(x)


@rules.rule("IsInf", (10, 20))
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    negative, positive = ops.equal(x, float("-inf")), ops.equal(x, float("inf"))
    return (negative & bool(detect_negative)) | (positive & bool(detect_positive))
