"""Division and remainder of floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch_passes.targets.dataflow.spellings.constants import is_filled_with
from tmpatch_passes.targets.tosa.exact_arithmetic import exact_rest, half_bits, leading_bits
from tmpatch_passes.targets.tosa.target import tosa

_REMAINDER_STEPS = 4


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
    """Long division, half a float's digits at a time."""
    if not dtype.is_float:
        raise NotApplicable
    x, y = x.widen(), y.widen()
    ops.assume(f"the quotient is below 2^{_REMAINDER_STEPS * (half_bits(x.dtype) - 2)}")
    rest = ops.where(ops.equal(y, 0), np.nan, x)
    for _step in range(_REMAINDER_STEPS):
        quotient = leading_bits(ops.floor(rest / y + 0.5))
        # An infinite divisor leaves all of the dividend.
        rest = ops.where(ops.equal(quotient, 0), rest, exact_rest(rest, quotient, y))
    return ops.where(ops.where(y < 0, rest > 0, rest < 0), rest + y, rest).to(dtype)
