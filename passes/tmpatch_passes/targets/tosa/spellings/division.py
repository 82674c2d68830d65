"""Division and remainder of floats."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch_passes.targets.dataflow.spellings.constants import is_filled_with
from tmpatch_passes.targets.tosa.exact_arithmetic import exact_rest, half_bits
from tmpatch_passes.targets.tosa.target import tosa


@tosa.spells("aten.div.Tensor")
def divide(x: Tensor, y: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    if not dtype.is_float:
        raise NotApplicable
    if dtype.is_half:
        return (x.widen() / y.widen()).to(dtype)
    # MLIR would fold these two, as products with 0.
    if is_filled_with(x, np.logical_not):
        return ops.broadcast_to(ops.where(abs(y) > 0, ops.constant(0, dtype), np.nan), shape)
    if is_filled_with(y, np.isinf):
        return ops.broadcast_to(x - x, shape)
    raise NotApplicable


@tosa.spells("aten.remainder.Tensor")
def remainder(x: Tensor, y: Tensor, *, dtype: DType, **_: object) -> Tensor:
    if not dtype.is_float:
        raise NotApplicable
    x, y = x.widen(), y.widen()
    rest = ops.where(abs(x) < abs(y), abs(x), _long_remainder(abs(x), abs(y)))
    rest = ops.where((abs(x) < np.inf) & (abs(y) > 0), ops.where(x < 0, -rest, rest), np.nan)
    return ops.where(ops.where(y < 0, rest > 0, rest < 0), rest + y, rest).to(dtype)


def _long_remainder(x: Tensor, y: Tensor) -> Tensor:
    """Long division of 0 < y <= x, in digits so short that each step is exact. It has a step for every exponent."""
    bits, limits = half_bits(x.dtype) - 1, np.finfo(x.dtype.numpy)
    (rest, x_exponent, _), (divisor, y_exponent, factors) = _normalized(x, bits), _normalized(y, bits)
    inverse, steps = 1 / divisor, x_exponent - y_exponent

    def reduced(dividend: Tensor) -> Tensor:
        return exact_rest(dividend, ops.floor(dividend * inverse + 0.5), divisor)

    rest = reduced(rest)
    for step in range((limits.maxexp - limits.minexp + limits.nmant) // bits + 1):
        rest = ops.where(steps > step, reduced(rest * 2.0**bits), rest)
    return functools.reduce(operator.mul, reversed(factors), ops.where(rest < 0, rest + divisor, rest))


def _normalized(x: Tensor, bits: int) -> tuple[Tensor, Tensor, list[Tensor]]:
    """`x` as a digit in [1, 2^bits), its exponent in that base, and the factors that make `x` of it again."""
    exponent, factors = ops.constant(0, x.dtype), []
    for bit in reversed(range((np.finfo(x.dtype.numpy).maxexp // bits).bit_length())):
        factor = ops.constant(2.0 ** (bits << bit), x.dtype)
        is_large, is_small = x >= factor, x < 2.0**bits / factor
        x = ops.where(is_large, x * (1 / factor), ops.where(is_small, x * factor, x))
        exponent = ops.where(is_large, exponent + 2**bit, ops.where(is_small, exponent - 2**bit, exponent))
        factors.append(ops.where(is_large, factor, ops.where(is_small, 1 / factor, 1.0)))
    return x, exponent, factors
