"""Elementwise ops in the types that TOSA has them for, and the functions that it lacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import extreme, plain, promoted
from tmpatch_passes.targets.dataflow.spellings.constants import is_filled_with
from tmpatch_passes.targets.linalg.spellings import substitutes
from tmpatch_passes.targets.tosa.spellings.casts import joined
from tmpatch_passes.targets.tosa.target import tosa

_HIGHEST_MULTIPLIED_POWER = 16


def _in_int32(name: str) -> Callable[..., Tensor]:
    def spelling(*args: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
        if args[0].dtype not in (ops.I8, ops.I16):
            raise NotApplicable
        wide = [x.to(ops.I32) if isinstance(x, Tensor) else x for x in args]
        return ops.aten(name, *wide, shape=shape, dtype=dtype if dtype is ops.BOOL else ops.I32).to(dtype)

    return spelling


_BINARY = ("add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne")
for _name in ("abs", "maximum", "minimum", *(f"{op}.Tensor" for op in _BINARY)):
    tosa.spells(f"aten.{_name}")(_in_int32(_name))


@tosa.spells("aten.add.Tensor")
def add(x: Tensor, y: Tensor, _alpha: int, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """Stock adds int64 as int32, but sums it as it is."""
    if dtype is not ops.I64:
        raise NotApplicable
    if not (x.is_static and y.is_static):
        return _added_by_halves(x, y)
    terms = ops.concat([ops.broadcast_to(term, shape).reshape([1, ops.product(shape)]) for term in (x, y)])
    return Tensor(terms.shape, dtype, terms.value).sum(0).reshape(shape)


def _added_by_halves(x: Tensor, y: Tensor) -> Tensor:
    low = x.to(ops.I32) + y.to(ops.I32)
    carry = (x & y | (x | y) & ~low.to(ops.I64)) >> 31 & 1
    return joined((x >> 32).to(ops.I32) + (y >> 32).to(ops.I32) + carry.to(ops.I32), low)


@tosa.spells("aten.sub.Tensor")
def subtract(x: Tensor, y: Tensor, _alpha: int, *, dtype: DType, **_: object) -> Tensor:
    if dtype is not ops.I64:
        raise NotApplicable
    return y * -1 + (0 if x.is_constant and x.shape == () and x.load() == 0 else x)


@tosa.spells("aten.mul.Tensor")
def multiply(x: Tensor, y: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """MLIR folds a product with 0 to 0, though the other factor may be infinite or NaN.

    Stock folds one of integers too, and then fails on a cast of that constant to an unsigned type.
    """
    zero, other = (x, y) if is_zero(x) else (y, x)
    if not is_zero(zero) or not (dtype.is_float or other.is_static):
        raise NotApplicable
    if not dtype.is_float:
        return ops.full(shape, 0, dtype)
    return ops.broadcast_to(other - other, shape)


def is_zero(x: Tensor) -> bool:
    return is_filled_with(x, np.logical_not)


@tosa.spells(extreme)
def clamp(name: str, a: Any, b: Any) -> Tensor:
    """Two in a row become one `tosa.clamp`."""
    x, y = promoted(a, b)
    if not x.dtype.is_float or x.is_constant or not y.is_constant or y.size != 1 or y.rank > x.rank:
        raise NotApplicable
    bound = float(y.load().flat[0])
    if math.isnan(bound):
        raise NotApplicable
    bounds = (bound, math.inf) if name == "maximum" else (-math.inf, bound)
    return ops.aten("clamp", x, *bounds, shape=x.shape, dtype=x.dtype)


@tosa.spells("aten.pow.Tensor_Tensor")
def power(x: Tensor, y: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """TOSA requires a positive base, and both operands finite. The other cases are as in C."""
    exponent = float(y.load().flat[0]) if y.is_constant and y.size == 1 else None
    if exponent in range(1, _HIGHEST_MULTIPLIED_POWER + 1):
        return _multiplied(x, int(exponent or 1)).reshape(shape)
    size = abs(x)
    is_usual, is_finite = _is_positive_and_finite(size), abs(y) < math.inf
    safe = ops.where(is_usual, size, 1.0), ops.where(is_finite, y, 1.0)
    limit = ops.where((size > 1) ^ (y < 0), ops.constant(math.inf, dtype), 0.0)
    magnitude = ops.where(
        is_usual & is_finite, plain("pow.Tensor_Tensor", *safe, shape=shape, dtype=dtype), limit
    )
    magnitude = ops.where(ops.isnan(x) | ops.isnan(y), math.nan, magnitude)
    magnitude = ops.where(
        ops.equal(y, 0) | ops.equal(x, 1) | ops.equal(x, -1) & ~ops.isnan(y), 1.0, magnitude
    )
    is_whole = ops.equal(ops.floor(y), y)
    is_odd = is_whole & ~ops.equal(ops.floor(y * 0.5) * 2, y)
    signed = ops.where(is_odd & ((x < 0) | (1 / x < 0)), -magnitude, magnitude)
    return ops.where(~is_whole & (x < 0) & (x > -math.inf), math.nan, signed)


@tosa.spells("aten.sqrt")
def sqrt(x: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """It is a power too."""
    is_usual = _is_positive_and_finite(x)
    root = plain("sqrt", ops.where(is_usual, x, 1.0), shape=shape, dtype=dtype)
    return ops.where(is_usual, root, ops.where(x < 0, math.nan, x))


def _is_positive_and_finite(x: Tensor) -> Tensor:
    return (x > 0) & (x < math.inf)


def _multiplied(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    root = _multiplied(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


# Stock's own forms lose all digits near 0.
tosa.spells("aten.expm1")(substitutes.expm1)
tosa.spells("aten.log1p")(substitutes.log1p)


@tosa.spells("aten.atan")
def atan(x: Tensor, **_: object) -> Tensor:
    """The polynomial is for the angles up to an eighth of a turn; the others are their complements."""
    is_steep = abs(x) > 1
    slope = ops.where(is_steep, 1 / x, x)
    degree = 22 if x.dtype is ops.F64 else 9
    series = np.polynomial.Chebyshev.interpolate(lambda t: np.arctan(np.sqrt(t)) / np.sqrt(t), degree, (0, 1))
    terms = np.polynomial.chebyshev.cheb2poly(series.coef)[::-1].tolist()
    angle = slope * substitutes.polynomial(slope * slope * 2 - 1, terms)
    quarter = ops.constant(math.pi / 2, x.dtype)
    return ops.where(is_steep, ops.where(x < 0, -quarter, quarter) - angle, angle)


@tosa.spells("aten.asin")
def asin(x: Tensor, **_: object) -> Tensor:
    return ops.atan(x / ops.sqrt((1 - x) * (1 + x)))


@tosa.spells("aten.acos")
def acos(x: Tensor, **_: object) -> Tensor:
    return ops.where(abs(x) <= 1, 2 * ops.atan(ops.sqrt((1 - x) / (1 + x))), math.nan)
