"""TOSA divides floats by multiplying with the reciprocal, so that 41 / 41 is just below 1.

That is good enough, unless the quotient is rounded to an integer next. Then it is worked out again, exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.rewrite.dispatch import assume
from tmpatch_passes.targets.dataflow.common import plain
from tmpatch_passes.targets.tosa.target import tosa

_REMAINDER_STEPS = 4


@dataclass(eq=False)
class _Quotient:
    """A tensor's origin, which stays with it from node to node."""

    dividend: Tensor
    divisor: Tensor


@tosa.spells("aten.div.Tensor")
def divide(x: Tensor, y: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    if not dtype.is_float:
        raise NotApplicable
    if dtype.is_half:
        return (x.widen() / y.widen()).to(dtype)
    rough = plain("div.Tensor", x, y, shape=shape, dtype=dtype)
    return Tensor(rough.shape, dtype, rough.value, origin=_Quotient(x, y))


def exact(x: Tensor) -> Tensor:
    """`x`, rounded as a true division is if it is a quotient."""
    if not isinstance(x.origin, _Quotient):
        return x
    dividend, divisor = x.origin.dividend, x.origin.divisor
    leading = _leading_bits(x)
    better = leading + _rest(dividend, leading, divisor) / divisor
    return ops.with_shape(ops.where(abs(better) < np.inf, better, x), x.shape)


def _half_bits(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).nmant) // 2 + 1


def _leading_bits(x: Tensor) -> Tensor:
    """Veltkamp's split. The product of two such numbers, or of what is left of them, is exact."""
    scaled = x * float((1 << _half_bits(x.dtype)) + 1)
    return scaled - (scaled - x)


def _rest(dividend: Tensor, quotient: Tensor, divisor: Tensor) -> Tensor:
    """`dividend - quotient * divisor` without rounding, for a quotient of leading bits."""
    leading = _leading_bits(divisor)
    return dividend - quotient * leading - quotient * (divisor - leading)


def _rounding(name: str) -> Callable[..., Tensor]:
    return lambda x, *, shape, dtype: plain(name, exact(x), shape=shape, dtype=dtype)


for _name in ("floor", "ceil", "round"):
    tosa.spells(f"aten.{_name}")(_rounding(_name))


@tosa.spells("aten.remainder.Tensor")
def remainder(x: Tensor, y: Tensor, *, dtype: DType, **_: object) -> Tensor:
    """Long division, half a float's digits at a time."""
    if not dtype.is_float:
        raise NotApplicable
    x, y = x.widen(), y.widen()
    assume(f"the quotient is below 2^{_REMAINDER_STEPS * (_half_bits(x.dtype) - 2)}")
    rest = ops.where(ops.equal(y, 0), np.nan, x)
    for _step in range(_REMAINDER_STEPS):
        quotient = _leading_bits(ops.floor(rest / y + 0.5))
        # An infinite divisor leaves all of the dividend.
        rest = ops.where(ops.equal(quotient, 0), rest, _rest(rest, quotient, y))
    return ops.where(ops.where(y < 0, rest > 0, rest < 0), rest + y, rest).to(dtype)
