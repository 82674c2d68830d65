"""Functions built from simpler ones, for the derived targets that forbid them. Operands are float32 or float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.target import linalg

# Abramowitz and Stegun, formula 7.1.26, highest power first. It is off by at most 1.5e-7.
_ERFC_SCALE = 0.3275911
_ERFC_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_ERF_TAYLOR_TERMS = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(6)][
    ::-1
]


@linalg.substitutes("aten.erf")
def erf(x: Tensor, **_: object) -> Tensor:
    t = 1 / (1 + _ERFC_SCALE * abs(x))
    tail = t * polynomial(t, _ERFC_TERMS) * ops.exp(-x * x)
    return ops.where(
        abs(x) < 0.5, x * polynomial(x * x, _ERF_TAYLOR_TERMS), ops.where(x < 0, tail - 1, 1 - tail)
    )


@linalg.substitutes("aten.expm1")
def expm1(x: Tensor, **_: object) -> Tensor:
    """Near 0, the quotient cancels the rounding of `grown`."""
    grown = ops.exp(x)
    return ops.where(abs(x) < 0.5, ops.where(grown == 1, x, (grown - 1) * x / ops.log(grown)), grown - 1)


@linalg.substitutes("aten.log1p")
def log1p(x: Tensor, **_: object) -> Tensor:
    """Near 0, the quotient cancels the rounding of `above`."""
    above = 1 + x
    plain = ops.log(above)
    return ops.where(abs(x) < 0.5, ops.where(above == 1, x, plain * x / (above - 1)), plain)


@linalg.substitutes("aten.tanh")
def tanh(x: Tensor, **_: object) -> Tensor:
    drop = ops.expm1(-2 * abs(x))
    return ops.where(x < 0, drop, -drop) / (2 + drop)


@linalg.substitutes("aten.sigmoid")
def sigmoid(x: Tensor, **_: object) -> Tensor:
    return 1 / (1 + ops.exp(-x))


@linalg.substitutes("aten.tan")
def tan(x: Tensor, **_: object) -> Tensor:
    return ops.sin(x) / ops.cos(x)


@linalg.substitutes("aten.rsqrt")
def rsqrt(x: Tensor, **_: object) -> Tensor:
    return 1 / ops.sqrt(x)


@linalg.substitutes("aten.ceil")
def ceil(x: Tensor, **_: object) -> Tensor:
    return -ops.floor(-x)


@linalg.substitutes("aten.softmax.int")
def softmax(x: Tensor, axis: int, _dtype: None, **_: object) -> Tensor:
    weights = ops.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    first, second, *others = coefficients
    y = x * first + second
    for coefficient in others:
        y = y * x + coefficient
    return y
