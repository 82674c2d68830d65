"""Arithmetic on broadcast operands."""

from __future__ import annotations

import functools

import numpy as np

from tmpatch import InvalidModel, Tensor, leave_to_stock, ops
from tmpatch_passes.lib.stock import broadcasts_statically, family

rules = family("repair-onnx-arithmetic", "Add, Sub, Mul, Div, Mod, Pow, Max, Min, Sum, Mean and Clip")

_STRETCH = "stock does not broadcast a dynamic dim that turns out to be 1"


def _stretching(op: str) -> str:
    return f"(float[n1] a = {{2}}, float[3] b) => (float[3] y) {{ y = {op}(a, b) }}"


@rules.rule("Add", (7, 13, 14), reason=_STRETCH, witness=_stretching("Add"))
def add(a: Tensor, b: Tensor) -> Tensor:
    leave_to_stock(broadcasts_statically(a, b))
    return a + b


@rules.rule("Sub", (7, 13, 14), reason=_STRETCH, witness=_stretching("Sub"))
def sub(a: Tensor, b: Tensor) -> Tensor:
    leave_to_stock(broadcasts_statically(a, b))
    return a - b


@rules.rule("Mul", (7, 13, 14), reason=_STRETCH, witness=_stretching("Mul"))
def mul(a: Tensor, b: Tensor) -> Tensor:
    leave_to_stock(broadcasts_statically(a, b))
    return a * b


def _divides_right(a: Tensor, b: Tensor) -> bool:
    """Where a short tensor of integers turns out to be a size, stock rounds it as if nothing were negative."""
    may_be_sizes = a.dtype in (ops.I32, ops.I64) and all(x.is_static and x.size <= 16 for x in (a, b))
    is_plain = not may_be_sizes or (_is_natural(a) and _is_natural(b))
    return broadcasts_statically(a, b) and not a.dtype.is_unsigned and is_plain


def _is_natural(x: Tensor) -> bool:
    return x.known is not None and all((n < 0) is False for n in x.known.reshape(-1).tolist())


@rules.rule(
    "Div",
    (7, 13, 14),
    reason="stock divides unsigned integers as signed, and rounds a negative quotient down in a size",
    witness="(uint8[2] a = {200, 9}, uint8[2] b = {3, 2}) => (uint8[2] y) { y = Div(a, b) }",
)
def div(a: Tensor, b: Tensor) -> Tensor:
    leave_to_stock(_divides_right(a, b))
    return a / b


@rules.rule(
    "Mod",
    (10, 13, 28),
    reason="stock takes unsigned integers as signed, mis-signs a remainder in a size, and loses a float's with fmod=1",
    witness="(uint8[2] a = {200, 9}, uint8[2] b = {7, 2}) => (uint8[2] y) { y = Mod(a, b) }",
    witness_opset=13,
)
def mod(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    leave_to_stock(_divides_right(a, b) and not (fmod and a.dtype.is_float))
    # Stock's shape refinement gives a remainder the shape of the dividend.
    shape = ops.broadcast_shapes(a.shape, b.shape)
    leave_to_stock(a.shape == tuple(shape) or (a.is_static and b.is_static))
    a, b = a.widen(), b.widen()
    if not fmod:
        return a % b
    if not a.dtype.is_float:
        return a - a / b * b
    magnitude = abs(a) % abs(b)
    return ops.where(a < 0, -magnitude, magnitude)


@rules.rule(
    "Pow",
    (7, 12, 13, 15),
    reason="stock rounds integer powers that it computes in floats, and takes unsigned exponents as signed",
    witness="(float[1] x = {1.01}, uint8[1] e = {200}) => (float[1] y) { y = Pow(x, e) }",
)
def power(x: Tensor, exponent: Tensor) -> Tensor:
    leave_to_stock(broadcasts_statically(x, exponent) and x.dtype.is_float)
    leave_to_stock(
        exponent.dtype is x.dtype
        or (not x.dtype.is_half and (exponent.dtype.kind == "signed" or exponent.dtype.is_half))
    )
    if x.dtype.is_integer and exponent.dtype.is_integer:
        return _integer_power(x, exponent)
    base = x.widen() if x.dtype.is_float else x.to(ops.F64)
    if exponent.dtype.is_float:
        return (base ** exponent.to(base.dtype)).to(x.dtype)
    # As a float, a large exponent would lose its parity. The reciprocal shows the sign of a zero.
    magnitude = abs(base) ** exponent.to(base.dtype)
    is_negative = ((base < 0) | (1 / base < 0)) & (exponent & 1).to(ops.BOOL)
    return ops.where(is_negative, -magnitude, magnitude).to(x.dtype)


def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    """By squaring. Above 63, only a base of 0, 1 or -1 does not overflow, and there only the parity counts."""
    bits = ops.where((exponent < 0) | (exponent > 63), (exponent & 1) + 62, exponent)
    result, square = ops.constant(1, x.dtype), x
    for bit in range(6):
        result, square = result * ops.where(bits & 1 << bit, square, 1), square * square
    return ops.where((exponent < 0) & ~ops.equal(abs(x), 1), 0, result)


def _combines_right(inputs: tuple[Tensor, ...]) -> bool:
    """Stock gives each partial result the type of the last."""
    return broadcasts_statically(*inputs) if len(inputs) == 2 else len({x.shape for x in inputs}) == 1


def _picks_right(inputs: tuple[Tensor, ...]) -> bool:
    """Stock keeps a NaN only in the last operand."""
    return _combines_right(inputs) and not any(map(_may_hold_nan, inputs[:-1]))


def _may_hold_nan(x: Tensor) -> bool:
    return x.dtype.is_float and not (x.is_constant and not np.isnan(x.numpy()).any())


@rules.rule(
    "Max",
    (1, 6, 8, 12, 13),
    reason="stock drops a NaN in any operand but the last",
    witness="(float[2] a = {nan, 1}, float[2] b = {1, nan}) => (float[2] y) { y = Max(a, b) }",
)
def maximum(*inputs: Tensor) -> Tensor:
    leave_to_stock(_picks_right(inputs))
    return functools.reduce(ops.maximum, inputs)


@rules.rule(
    "Min",
    (1, 6, 8, 12, 13),
    reason="stock drops a NaN in any operand but the last",
    witness="(float[2] a = {nan, 1}, float[2] b = {1, nan}) => (float[2] y) { y = Min(a, b) }",
)
def minimum(*inputs: Tensor) -> Tensor:
    leave_to_stock(_picks_right(inputs))
    return functools.reduce(ops.minimum, inputs)


@rules.rule("Sum", (1, 6, 8, 13), name="sum", reason=_STRETCH, witness=_stretching("Sum"))
def total(*inputs: Tensor) -> Tensor:
    leave_to_stock(_combines_right(inputs) and (len(inputs) <= 2 or not inputs[0].dtype.is_half))
    return functools.reduce(Tensor.__add__, [x.widen() for x in inputs])


@rules.rule("Mean", (1, 6, 8, 13), reason=_STRETCH, witness=_stretching("Mean"))
def mean(*inputs: Tensor) -> Tensor:
    leave_to_stock(not inputs[0].dtype.is_half)
    return total(*inputs) / len(inputs)


@rules.rule(
    "Clip",
    (11, 12, 13),
    reason="stock clips NaN to a bound, and takes unsigned integers as signed",
    witness="(uint8[2] x = {200, 9}, uint8 low = {100}) => (uint8[2] y) { y = Clip(x, low) }",
)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if any(bound is not None and isinstance(bound.size, int) and bound.size != 1 for bound in (low, high)):
        raise InvalidModel("min and max must be scalars")
    bounds = [bound for bound in (low, high) if bound is not None]
    leave_to_stock(not bounds or (x.dtype.kind == "signed" and all(bound.rank == 0 for bound in bounds)))
    x = x if low is None else ops.maximum(x, low.reshape([]))
    return x if high is None else ops.minimum(x, high.reshape([]))


@rules.rule(
    "Clip",
    (1, 6),
    reason="stock crashes where only one bound is given",
    witness="(float[4] x) => (float[4] y) { y = Clip<max=0.5>(x) }",
)
def clip_by_attributes(x: Tensor, *, min: float | None, max: float | None) -> Tensor:
    low, high = (None if bound is None else ops.constant(bound, x.dtype) for bound in (min, max))
    return ops.onnx("Clip", x, low, high)
