"""Softmax and the norms. Each divides by a sum, which is shifted to fill int32 and inverted by Newton's method.

A name that ends in a number has that many bits after the binary point.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tmpatch import Tensor, Unsupported, ops
from tmpatch_passes.targets.tosa.integer import dialect
from tmpatch_passes.targets.tosa.integer.dialect import CODES, HIGHEST, add, mul, shift_left, shift_right, sub
from tmpatch_passes.targets.tosa.integer.values import ROOM, Fixed, Grid, Real, Table, sizes, summed, total

_LARGEST_VARIANCE = 128**2 + 1
"""Of bytes, about their rounded mean."""


def softmax(x: Real, axes: Sequence[int]) -> Fixed:
    codes, grid = x.linear()
    wide, top = (Fixed(each, 1.0, 128).wide().steps for each in (codes, dialect.reduce("max", codes, axes)))
    below_top = Fixed(sub(wide, top), 1.0, 255).quantized(Grid(1.0, HIGHEST))
    digits = Table(below_top, np.exp((CODES - HIGHEST) * grid.scale)).digits()
    sums = total([summed(digit, axes) for digit in digits])
    weights = total(digits).in_steps(sums.scale)
    shift = sub(dialect.leading_zeros(sums.steps), 2)
    shares_29 = mul(shift_left(weights.steps, shift), _inverse_29(shift_left(sums.steps, shift)), 30)
    # The sum is at least 1, so no error grows by the division.
    return Fixed(shares_29, 2.0**-29, 2**29 * 1.01, sums.error + weights.error + 2.0**-20)


def _inverse_29(x_30: Tensor) -> Tensor:
    """For x from 1/2 to 1."""
    y_29: Tensor | int = 2**31 // 3
    for _ in range(4):
        y_29 = mul(y_29, sub(2 << 29, mul(x_30, y_29, 30)), 29)
    assert isinstance(y_29, Tensor)
    return y_29


def standardized(x: Real, axes: Sequence[int], epsilon: float) -> Fixed:
    """(x - mean) / sqrt(variance + epsilon).

    With d = x - round(mean), r = Σd and n elements, that is (d - r/n) · sqrt(n) / sqrt(Σd² - r²/n + n · epsilon).
    As d is whole, r²/n is at most half of Σd², so the difference loses no digits.
    """
    codes, grid = x.linear()
    count = math.prod(sizes(codes)[axis] for axis in axes)
    floor = count * epsilon / grid.scale**2
    if floor < 0 or count * _LARGEST_VARIANCE + floor >= 4 * ROOM:
        raise Unsupported("its sum of squares could overflow int32")
    wide = Fixed(codes, 1.0, 128).wide().steps
    deviations = sub(wide, _divided(dialect.reduce("sum", wide, axes), count, 0))
    rest = dialect.reduce("sum", deviations, axes)
    rest_of_mean_30 = _divided(rest, count, 30)
    whole = max(math.ceil(floor), 1)
    squares = add(dialect.reduce("sum", mul(deviations, deviations), axes), whole)
    half_shift = shift_right(sub(dialect.leading_zeros(squares), 3), 1)
    shift = add(half_shift, half_shift)
    surplus = add(
        mul(shift_left(rest, shift), rest_of_mean_30, 30),
        mul(shift_left(1, shift), round((whole - floor) * 2**30), 30),
    )
    # Only a constant row falls below the bound, and its numerator is 0.
    spread_30 = dialect.maximum(sub(shift_left(squares, shift), surplus), 1 << 26)
    numerator_29 = sub(
        shift_left(deviations, add(half_shift, 14)), shift_right(rest_of_mean_30, sub(16, half_shift))
    )
    result_28 = mul(numerator_29, _inverse_root_28(spread_30), 29)
    return Fixed(result_28, math.sqrt(count) / 2**28, 2**28 * 1.01, math.sqrt(count) * 2.0**-20)


def _divided(x: Tensor, count: int, bits: int) -> Tensor:
    """x · 2^bits / count, with a divisor that keeps 30 bits."""
    spare = count.bit_length() - 1
    return mul(x, round(2 ** (30 + spare) / count), 30 + spare - bits)


def _inverse_root_28(x_30: Tensor) -> Tensor:
    """For x from 1/16 to 1."""
    y_28 = ops.constant(3 << 27, ops.I32)
    for _ in range(7):
        y_28 = mul(y_28, sub(3 << 28, mul(mul(x_30, y_28, 30), y_28, 28)), 29)
    return y_28
