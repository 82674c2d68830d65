"""Arithmetic on broadcast operands."""

from __future__ import annotations

import functools

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.checks import require_none

rules = RuleSet("decompose-onnx-arithmetic", "Add, Sub, Mul, Div, Mod, Pow, Max, Min, Sum, Mean and Clip")


@rules.rule("Add", (7, 13, 14))
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@rules.rule("Sub", (7, 13, 14))
def sub(a: Tensor, b: Tensor) -> Tensor:
    return a - b


@rules.rule("Mul", (7, 13, 14))
def mul(a: Tensor, b: Tensor) -> Tensor:
    return a * b


@rules.rule("Div", (7, 13, 14))
def div(a: Tensor, b: Tensor) -> Tensor:
    _require_divisor(b)
    return a / b


@rules.rule("Mod", (10, 13, 28))
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    _require_divisor(b)
    a, b = a.widen(), b.widen()
    if not fmod:
        return a % b
    if not a.dtype.is_float:
        return a - a / b * b
    return _truncated_remainder(a, b)


@ops.differentiable
def _truncated_remainder(a: Tensor, b: Tensor) -> Tensor:
    magnitude = abs(a) % abs(b)
    return ops.where(a < 0, -magnitude, magnitude)


@ops.derivative(_truncated_remainder)
def _remainder_gradient(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    return [ops.summed_to(g, a.shape), ops.summed_to(-g * ops.rint((a - y) / b), b.shape)]


def _require_divisor(b: Tensor) -> None:
    message = "an integer is divided by 0"
    if not b.dtype.is_integer or 0 in b.shape:
        return
    if b.is_constant:
        ops.require(int(b.load().all()), message)
    elif b.known is not None:
        for size in b.known.reshape(-1).tolist():
            ops.require(1 - ops.equal(size, 0), message)
    else:
        require_none(ops.equal(b, 0), message)


@rules.rule("Pow", (7, 12, 13, 15))
def power(x: Tensor, exponent: Tensor) -> Tensor:
    if x.dtype.is_integer and exponent.dtype.is_integer:
        return _integer_power(x, exponent)
    base = x.widen() if x.dtype.is_float else x.to(ops.F64)
    if exponent.dtype.is_float:
        return (base ** exponent.to(base.dtype)).to(x.dtype)
    return _whole_power(base, exponent).to(x.dtype)


@ops.differentiable
def _whole_power(base: Tensor, exponent: Tensor) -> Tensor:
    """As a float, a large exponent would lose its parity. The reciprocal shows the sign of a zero."""
    magnitude = abs(base) ** exponent.to(base.dtype)
    is_negative = ((base < 0) | (1 / base < 0)) & (exponent & 1).to(ops.BOOL)
    return ops.where(is_negative, -magnitude, magnitude)


@ops.derivative(_whole_power)
def _whole_power_gradient(g: Tensor, _y: Tensor, base: Tensor, exponent: Tensor) -> list[Tensor]:
    lower = _whole_power(base, ops.where(ops.equal(exponent, 0), 0, exponent.to(ops.I64) - 1))
    return [ops.summed_to(g * exponent.to(g.dtype) * lower, base.shape)]


def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    """By squaring. Above 63, only a base of 0, 1 or -1 does not overflow, and there only the parity counts."""
    bits = ops.where((exponent < 0) | (exponent > 63), (exponent & 1) + 62, exponent)
    result, square = ops.constant(1, x.dtype), x
    for bit in range(6):
        result, square = result * ops.where(bits & 1 << bit, square, 1), square * square
    return ops.where((exponent < 0) & ~ops.equal(abs(x), 1), 0, result)


@rules.rule("Max", (1, 6, 8, 12, 13))
def maximum(*inputs: Tensor) -> Tensor:
    return functools.reduce(ops.maximum, inputs)


@rules.rule("Min", (1, 6, 8, 12, 13))
def minimum(*inputs: Tensor) -> Tensor:
    return functools.reduce(ops.minimum, inputs)


@rules.rule("Sum", (1, 6, 8, 13), name="sum")
def total(*inputs: Tensor) -> Tensor:
    return functools.reduce(Tensor.__add__, [x.widen() for x in inputs])


@rules.rule("Mean", (1, 6, 8, 13))
def mean(*inputs: Tensor) -> Tensor:
    return total(*inputs) / len(inputs)


@rules.rule("Clip", (11, 12, 13))
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if any(bound is not None and isinstance(bound.size, int) and bound.size != 1 for bound in (low, high)):
        raise InvalidModel("min and max must be scalars")
    return ops.clamp(x, *(None if bound is None else bound.reshape([]) for bound in (low, high)))


@rules.rule("Clip", (1, 6))
def clip_by_attributes(x: Tensor, *, min: float | None, max: float | None) -> Tensor:
    low, high = (None if bound is None else ops.constant(bound, x.dtype) for bound in (min, max))
    return ops.onnx("Clip", x, low, high)
