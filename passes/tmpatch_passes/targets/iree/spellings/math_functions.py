"""The mathematical functions that IREE gets wrong."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tmpatch import NotApplicable, Tensor, ops
from tmpatch.targets import pointwise, power, promoted
from tmpatch_passes.lib.signs import negated
from tmpatch_passes.targets.iree.target import iree
from tmpatch_passes.targets.linalg.spellings import substitutes

_EARLY = "IREE halves an exponential that has overflowed already"


@iree.fails(
    "Asinh",
    "IREE's formula cancels below -100",
    witness="(float[2] x = {-3000, -20000}) => (float[2] y) { y = Asinh(x) }",
)
@iree.fails(
    "Acosh",
    "IREE squares its operand, which overflows",
    witness="(float[1] x = {1e20}) => (float[1] y) { y = Acosh(x) }",
)
@iree.fails(
    "Atanh",
    "IREE's formula cancels near 0",
    witness="(float[1] x = {1e-9}) => (float[1] y) <float k = {1e9}> { a = Atanh(x) y = Mul(a, k) }",
)
@iree.fails("Cosh", _EARLY, witness="(float[1] x = {89}) => (float[1] y) { y = Cosh(x) }")
@iree.fails("Sinh", _EARLY, witness="(float[1] x = {89}) => (float[1] y) { y = Sinh(x) }")
def hyperbolic(x: Tensor) -> bool:
    return True


@iree.fails(
    "Neg",
    "IREE takes any negated slice that is joined to another for the swapped halves of a rotary embedding",
    witness="""(float[4] x = {1, 2, 3, 4}) => (float[4] y)
        { a, b = Split<num_outputs=2>(x) n = Neg(a) y = Concat<axis=0>(n, b) }""",
    opset=18,
)
def may_be_joined(x: Tensor) -> bool:
    return x.rank > 0 and x.dtype.is_float


@iree.spells(negated)
def times_minus_one(x: Tensor) -> Tensor:
    if not may_be_joined(x):
        raise NotApplicable
    return x * -1


@iree.spells("aten.expm1")
def expm1(x: Tensor, **_: object) -> Tensor:
    """In float64, IREE computes exp(x) - 1."""
    if x.dtype is not ops.F64:
        raise NotApplicable
    return substitutes.expm1(x)


@iree.spells("aten.log1p")
def log1p(x: Tensor, **_: object) -> Tensor:
    """In float64, IREE computes log(1 + x)."""
    if x.dtype is not ops.F64:
        raise NotApplicable
    return substitutes.log1p(x)


_NEAR_ONE = "stock rounds the logarithm of a probability near 1 to 0"


@iree.fails(
    "LogSoftmax",
    _NEAR_ONE,
    witness="""(float[2] x = {0, -20}) => (float[2] y) <float k = {1e9}, float[2] expected_y = {-2.0611536, -2e10}>
        { p = LogSoftmax(x) y = Mul(p, k) }""",
    rule="log_softmax",
)
@iree.fails(
    "SoftmaxCrossEntropyLoss",
    _NEAR_ONE,
    witness="""(float[1,2] x = {0, -20}, int64[1] label = {0}) => (float y)
        <float k = {1e9}, float expected_y = {2.0611536}>
        { loss = SoftmaxCrossEntropyLoss(x, label) y = Mul(loss, k) }""",
)
def always() -> bool:
    return True


def _is_one_finite_number(exponent: Tensor | float) -> bool:
    if not isinstance(exponent, Tensor):
        return math.isfinite(exponent)
    return exponent.is_constant and exponent.size == 1 and math.isfinite(exponent.numpy().item())


@iree.fails(
    "Pow",
    "IREE gives NaN for a negative base, and for 1 to an infinite power",
    witness="(float[2] x = {1, -2}, float[2] e = {inf, 2}) => (float[2] y) { y = Pow(x, e) }",
    rule="power",
)
def power_of_any(x: Tensor, exponent: Tensor) -> bool:
    return not _is_one_finite_number(exponent)


@iree.spells(power)
def power_of_the_magnitude(base: Tensor | float, exponent: Tensor | float) -> Tensor:
    if not isinstance(base, Tensor) or not base.dtype.is_float or _is_one_finite_number(exponent):
        raise NotApplicable
    if base.is_constant and base.size == 1 and 0 < base.numpy().item() != 1:
        raise NotApplicable
    x, y = (each.widen() for each in promoted(base, exponent))
    # IREE computes exp(y * log(x)), which has no answer for a negative x, nor for 0 times infinity.
    size = pointwise("pow.Tensor_Tensor", [abs(x), y], np.power)
    size = ops.where(ops.equal(abs(x), 1) & ~ops.isnan(y) | ops.equal(x, 1) | ops.equal(y, 0), 1, size)
    is_odd = ops.equal(y - 2 * ops.floor(y / 2), 1)
    signed = ops.where(((x < 0) | (1 / x < 0)) & is_odd, -size, size)
    return ops.where((x < 0) & (x > -math.inf) & (ops.floor(y) < y), math.nan, signed).to(base.dtype)


@iree.spells("onnx.Pow")
def power_of_integers(x: Tensor, exponent: Tensor, *, rule: Callable[..., Tensor]) -> Tensor:
    """IREE's power can fall just short of a whole number, which the cast then cuts down: 4 ** 3 would be 63."""
    if not x.dtype.is_integer or not exponent.dtype.is_float:
        raise NotApplicable
    y = exponent.to(ops.F64)
    is_count = (y >= 0) & (y < 64) & ops.equal(ops.floor(y), y)
    real = rule(x.to(ops.F64), y)
    real = ops.where(abs(real - ops.rint(real)) < abs(real) * 1e-14, ops.rint(real), real)
    return ops.where(is_count, rule(x, ops.where(is_count, y, 0).to(ops.I64)), real.to(x.dtype))
