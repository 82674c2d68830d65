"""What stock gets right and wrong of the ops in `standard/logic.py`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.common import broadcasts_statically
from tmpatch_passes.targets.linalg.target import linalg

linalg.converts_always("Not", "BitwiseNot", "IsNaN", "IsInf")


@linalg.converts("Equal", versions=(7, 11, 13, 19))
def equal(a: Tensor, b: Tensor) -> bool:
    # Two computed floats may turn out to be one value once stock has merged common subexpressions.
    may_be_same = a.dtype.is_float and a.shape == b.shape and a.is_constant == b.is_constant
    return broadcasts_statically(a, b) and not may_be_same and not (a.holds_sizes or b.holds_sizes)


linalg.fault(
    "Equal",
    "stock folds x == x to true, though x may be NaN",
    witness="(float[2] x = {nan, 1}) => (bool[2] y) { y = Equal(x, x) }",
    rule="equal",
)
linalg.fault(
    "Equal",
    "stock turns a comparison of a size with 0 into an assertion",
    witness="""(float[n0] x) => (float[?] y) <int64[1] zero = {0}, int64[1] two = {2}>
        { n = Shape(x) none = Equal(n, zero) size = Where(none, two, n) y = ConstantOfShape(size) }""",
    rule="equal",
)


@linalg.converts("BitShift")
def bit_shift(x: Tensor, count: Tensor) -> bool:
    return (
        broadcasts_statically(x, count)
        and count.is_constant
        and all(0 <= n < x.dtype.bits for n in np.unique(count.numpy()))
    )


linalg.fault(
    "BitShift",
    "stock's result is undefined where the count is not below the type's width",
    witness='(uint32[1] x = {200}, uint32[1] n = {33}) => (uint32[1] y) { y = BitShift<direction="LEFT">(x, n) }',
    opset=28,
)


@linalg.converts("Where")
def where(condition: Tensor, x: Tensor, y: Tensor, *, results: Sequence[Tensor]) -> bool:
    # Stock folds two equal sides to one, and computed ones may be equal once it has merged subexpressions.
    may_be_same = ops.are_identical(x, y) or (x.shape == y.shape and not x.is_constant and not y.is_constant)
    return broadcasts_statically(condition, x, y) and not (may_be_same and x.shape != results[0].shape)


linalg.fault(
    "Where",
    "stock does not broadcast a dynamic dim that turns out to be 1, nor two equal sides",
    witness="(bool[n1] c = {1}, float[3] a, float[3] b) => (float[3] y) { y = Where(c, a, b) }",
)
linalg.fault(
    "IsNaN",
    "stock's pipeline cannot compute with narrow types",
    witness="(float[2] x = {nan, 1}) => (bool[2] y) { small = Cast<to=17>(x) y = IsNaN(small) }",
)
linalg.fault(
    "IsInf",
    "stock's pipeline cannot compute with narrow types",
    witness="(float[2] x = {inf, 1}) => (bool[2] y) { small = Cast<to=19, saturate=0>(x) y = IsInf(small) }",
)


@linalg.converts("Less", "Greater", versions=(7, 9, 13))
@linalg.converts("And", "Or", "Xor", versions=7)
@linalg.converts("LessOrEqual", "GreaterOrEqual", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def binary(a: Tensor, b: Tensor) -> bool:
    return broadcasts_statically(a, b)


def _does_not_stretch(operand: str, result: str, *names: str) -> None:
    for op in names:
        linalg.fault(
            op,
            "stock does not broadcast a dynamic dim that turns out to be 1",
            witness=f"({operand}[n1] a = {{1}}, {operand}[3] b) => ({result}[3] y) {{ y = {op}(a, b) }}",
            rule=op.lower(),
        )


_does_not_stretch("float", "bool", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_does_not_stretch("bool", "bool", "And", "Or", "Xor")
_does_not_stretch("int32", "int32", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
