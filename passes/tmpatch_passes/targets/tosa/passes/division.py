"""TOSA divides floats by multiplying with the reciprocal, so that 41 / 41 is just below 1.

That is good enough, unless the quotient is rounded to an integer or compared, however much later. Then it is
corrected by its exact remainder. A subnormal or huge divisor has no reciprocal, so it is scaled first.
"""

from __future__ import annotations

import numpy as np

from tmpatch import Function, Tensor, ops
from tmpatch.targets import plain, rebuild
from tmpatch_passes.targets.dataflow.passes.quotients import (
    expose_sensitive_quotients,
    is_division,
    is_moderate,
    large,
)
from tmpatch_passes.targets.dataflow.spellings.constants import is_filled_with
from tmpatch_passes.targets.tosa.exact_arithmetic import exact_rest, leading_bits


def divide_exactly(function: Function) -> None:
    sensitive = expose_sensitive_quotients(function)
    for call in function.calls():
        if not is_division(call):
            continue
        operands = _in_range(*call.tensors)
        if call in sensitive:
            function.replace(call, _exact(*operands, call.result))
        elif operands[1] is not call.tensors[1]:
            function.replace(call, rebuild(call, operands))


def _in_range(dividend: Tensor, divisor: Tensor) -> tuple[Tensor, Tensor]:
    """Both times a power of two. Where the dividend overflows or vanishes by that, so does the quotient."""
    if is_moderate(divisor) or is_filled_with(dividend, lambda x: x == 1):
        return dividend, divisor
    size, most = abs(divisor), large(divisor.dtype)
    factor = ops.where(size > most, 1 / most, ops.where(size < 1 / most, ops.constant(most, size.dtype), 1.0))
    return dividend * factor, divisor * factor


def _exact(dividend: Tensor, divisor: Tensor, like: Tensor) -> Tensor:
    rough = plain("div.Tensor", dividend, divisor, shape=like.shape, dtype=like.dtype)
    leading = leading_bits(rough)
    rest = exact_rest(dividend, leading, divisor)
    better = leading + plain("div.Tensor", rest, divisor, shape=rest.shape, dtype=rest.dtype)
    return ops.with_shape(ops.where(abs(better) < np.inf, better, rough), like.shape)
