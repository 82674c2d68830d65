"""The tensor ops that can be fused into a kernel, on vectors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from tmpatch import ops
from tmpatch_passes.targets.iree_cpu.kernels.language import Vector
from tmpatch_passes.targets.iree_cpu.kernels.trigonometry import cos, sin, tan

# The Taylor series of exp, which is good to 1e-8 within half of log 2.
_EXP_TERMS = [1 / math.factorial(n) for n in reversed(range(8))]
_LOG_2_HIGH = 0.693359375
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
# A minimax fit of erf(x) / x as a ratio in x^2, good to 2e-8 up to where erf rounds to 1.
_ERF_LIMIT = 3.9375
_ERF_ABOVE = [2.0359244e-06, 0.0002847582, 0.0037901974, 0.05282181, 0.19106874, 1.1283791]
_ERF_BELOW = [3.7939e-05, 0.0011672478, 0.015018808, 0.1143697, 0.50266296, 1.0]


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The highest power comes first."""
    y = Vector.full(coefficients[0], x.dtype, x.lanes)
    for coefficient in coefficients[1:]:
        y = Vector.full(coefficient, x.dtype, x.lanes).plus_product(y, x)
    return y


def exp(x: Vector) -> Vector:
    """2^n * exp(r). The power is applied in two halves, so that it overflows and vanishes where exp does."""
    n, rest = _reduced(x.at_least(-104.0).at_most(89.0))
    half = n >> 1
    return polynomial(rest, _EXP_TERMS) * _power_of_two(half) * _power_of_two(n - half)


def exp_of_nonpositive(x: Vector) -> Vector:
    """Faster, as softmax needs it. What would be subnormal is 0."""
    n, rest = _reduced(x.at_least(-88.0))
    return polynomial(rest, _EXP_TERMS) * _power_of_two(n)


def _reduced(x: Vector) -> tuple[Vector, Vector]:
    """Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits."""
    rounder = Vector.full(1.5 * 2**23, x.dtype, x.lanes)
    shifted = rounder.plus_product(x, 1 / math.log(2))
    whole = shifted - rounder
    rest = x.plus_product(whole, -_LOG_2_HIGH).plus_product(whole, -_LOG_2_LOW)
    return shifted.bits_as(ops.I32) - rounder.bits_as(ops.I32), rest


def _power_of_two(n: Vector) -> Vector:
    return ((n + 127) << 23).bits_as(ops.F32)


def _erf(x: Vector) -> Vector:
    x = x.at_least(-_ERF_LIMIT).at_most(_ERF_LIMIT)
    square = x * x
    return (x * polynomial(square, _ERF_ABOVE) / polynomial(square, _ERF_BELOW)).at_least(-1.0).at_most(1.0)


def tanh(x: Vector) -> Vector:
    return x.apply("math.tanh")


def sigmoid(x: Vector) -> Vector:
    small = exp_of_nonpositive(abs(x).apply("arith.negf"))
    return small.where(x.compare("lt", 0.0), 1.0) / (small + 1.0)


def _clamp(x: Vector, low: Vector | None, high: Vector | None) -> Vector:
    """As in stock's lowering, NaN becomes the lower bound."""
    x = x if low is None else x.where(x.compare("gt", low), low)
    return x if high is None else x.at_most(high)


def _quotient(a: Vector, b: Vector) -> Vector:
    """Of integers too, rounded towards 0. The CPU would trap on 0, which idle lanes hold, and may on -1."""
    if a.dtype.is_float:
        return a / b
    is_negation = b.compare("eq", -1)
    quotient = a.apply("arith.divsi", b.where(b.compare("ne", 0) ^ is_negation, 1))
    return (a * -1).where(is_negation, quotient)


def _of_mlir(name: str) -> Callable[[Vector], Vector]:
    return lambda x: x.apply(name)


def _comparison(test: str, a: Vector, b: Vector) -> Vector:
    return a.compare(test, b)


# Each takes the op's operands, and gives a result that is then converted to the op's type.
ON_ANY_TYPE: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _quotient,
    "abs": abs,
    "maximum": Vector.maximum,
    "minimum": Vector.minimum,
    "clamp": _clamp,
    "where": lambda condition, a, b: a.where(condition, b),
    "to": lambda x: x,
    **{test: functools.partial(_comparison, test) for test in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{f"{kind}_and": operator.and_ for kind in ("logical", "bitwise")},
    **{f"{kind}_or": operator.or_ for kind in ("logical", "bitwise")},
    **{f"{kind}_xor": operator.xor for kind in ("logical", "bitwise")},
    "logical_not": lambda x: x ^ True,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
}
ON_FLOAT32: dict[str, Callable[..., Vector]] = {
    "neg": _of_mlir("arith.negf"),
    "round": _of_mlir("math.roundeven"),
    "exp": exp,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "erf": _erf,
    "rsqrt": lambda x: Vector.full(1, x.dtype, x.lanes) / x.apply("math.sqrt"),
    "sin": sin,
    "cos": cos,
    "tan": tan,
    **{name: _of_mlir(f"math.{name}") for name in ("floor", "ceil", "sqrt", "log", "log1p", "expm1")},
}
FUNCTIONS = ON_ANY_TYPE | ON_FLOAT32
