"""Mathematical functions of one tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tmpatch import RuleSet, Tensor, ops
from tmpatch_passes.lib.signs import negated

rules = RuleSet("decompose-onnx-math-functions", "Mathematical functions of one tensor")

_ERFC_VANISHES = 26.5


def _plain(op: str, versions: tuple[int, ...], formula: Callable[[Tensor], Tensor]) -> None:
    @rules.rule(op, versions, name=op.lower())
    def function(x: Tensor) -> Tensor:
        return formula(x).to(x.dtype)


_plain("Exp", (1, 6, 13), ops.exp)
_plain("Log", (1, 6, 13), ops.log)
_plain("Sqrt", (1, 6, 13), ops.sqrt)
_plain("Floor", (1, 6, 13), ops.floor)
_plain("Ceil", (1, 6, 13), ops.ceil)
_plain("Round", (11, 22), ops.rint)
_plain("Tanh", (1, 6, 13), ops.tanh)
_plain("Sigmoid", (1, 6, 13), ops.sigmoid)
_plain("Sin", (7, 22), ops.sin)
_plain("Cos", (7, 22), ops.cos)
_plain("Tan", (7, 22), ops.tan)
_plain("Asin", (7, 22), ops.asin)
_plain("Acos", (7, 22), ops.acos)
_plain("Atan", (7, 22), ops.atan)


@rules.rule("Abs", (1, 6, 13), name="abs")
def absolute(x: Tensor) -> Tensor:
    return abs(x)


@rules.rule("Erf", (9, 13))
def erf(x: Tensor) -> Tensor:
    return ops.erf(x).to(x.dtype)


@rules.rule("Erfc", 1)
@ops.differentiable
def erfc(x: Tensor) -> Tensor:
    """Keras writes it. `1 - erf(x)` would leave nothing of the tail."""
    ops.tolerate("ONNX has no such op, so it is read as the complementary error function")
    wide = x.widen()
    t = 2 / (2 + ops.minimum(abs(wide), _ERFC_VANISHES))
    first, *others = _erfc_series(24 if wide.dtype is ops.F64 else 10)
    u, series = t * 2 - 1, ops.constant(first, wide.dtype)
    for coefficient in others:
        series = series * u + coefficient
    tail = t * series * ops.exp(-wide * wide)
    return ops.where(wide < 0, 2 - tail, tail).to(x.dtype)


@ops.derivative(erfc)
def _bell(g: Tensor, _y: Tensor, x: Tensor) -> list[Tensor]:
    return [(g * ops.exp(-x.widen() * x) * (-2 / math.sqrt(math.pi))).to(x.dtype)]


@functools.cache
def _erfc_series(degree: int) -> list[float]:
    """erfc(x) exp(x^2) / t as a polynomial in 2t - 1, where t = 2 / (2 + x). The highest power comes first."""
    smooth = np.vectorize(lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t)
    fit = np.polynomial.Chebyshev.interpolate(smooth, degree, (2 / (2 + _ERFC_VANISHES), 1))
    return fit.convert((0, 1), np.polynomial.Polynomial, (-1, 1)).coef.real.tolist()[::-1]


@rules.rule("Neg", (1, 6, 13))
def neg(x: Tensor) -> Tensor:
    return negated(x)


@rules.rule("Sign", (9, 13))
@ops.differentiable
def sign(x: Tensor) -> Tensor:
    return ops.where(x > 0, 1, x if x.dtype.is_unsigned else ops.where(x < 0, -1, x))


@ops.derivative(sign)
def _flat_even_at_zero(*_: Tensor) -> list[None]:
    return [None]


@rules.rule("Reciprocal", (1, 6, 13))
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x.widen()


@rules.rule("Log1p", (1, 29))
def log1p(x: Tensor) -> Tensor:
    return ops.log1p(x)


@rules.rule("Expm1", (1, 29))
def expm1(x: Tensor) -> Tensor:
    return ops.expm1(x)


def _half_exp(x: Tensor) -> Tensor:
    """exp(x) / 2, which is finite for a little longer than exp(x)."""
    root = ops.exp(x / 2)
    return root / 2 * root


@rules.rule("Cosh", (9, 22))
def cosh(x: Tensor) -> Tensor:
    return _half_exp(x.widen()) + _half_exp(-x.widen())


@rules.rule("Sinh", (9, 22))
def sinh(x: Tensor) -> Tensor:
    x = x.widen()
    return ops.where(abs(x) < 1, (ops.expm1(x) - ops.expm1(-x)) / 2, _half_exp(x) - _half_exp(-x))


# From here on, x * x swamps 1 even in float64, and would soon overflow in float32.
_LARGE = 1e9


@rules.rule("Asinh", (9, 22))
@ops.differentiable
def asinh(x: Tensor) -> Tensor:
    a = abs(x.widen())
    magnitude = ops.where(
        a > _LARGE, ops.log(a) + math.log(2), ops.log1p(a + a * a / (1 + ops.sqrt(1 + a * a)))
    )
    return ops.where(x < 0, -magnitude, magnitude)


@ops.derivative(asinh)
def _smooth_at_zero(g: Tensor, y: Tensor, _x: Tensor) -> list[Tensor]:
    return [g / cosh(y)]


@rules.rule("Acosh", (9, 22))
def acosh(x: Tensor) -> Tensor:
    x = x.widen()
    return ops.where(
        x > _LARGE, ops.log(x) + math.log(2), ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))
    )


@rules.rule("Atanh", (9, 22))
def atanh(x: Tensor) -> Tensor:
    return (ops.log1p(x.widen()) - ops.log1p(-x.widen())) / 2
