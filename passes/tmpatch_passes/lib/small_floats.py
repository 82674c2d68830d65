"""Rounding to the floats of under 16 bits, in ordinary arithmetic: LLVM cannot convert to them."""

from __future__ import annotations

import math

import numpy as np

from tmpatch import DType, InvalidModel, Tensor, ops

_WITH_INFINITY = "float8_e5m2"
_POWERS_OF_TWO = "float8_e8m0fnu"


@ops.without_gradient("it rounds to a float of under 16 bits")
def round_to(x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`x` as a tensor of a narrow float type, rounded as Cast specifies."""
    import ml_dtypes

    info = ml_dtypes.finfo(dtype.numpy)
    largest = float(info.max)
    x = x.widen() if x.dtype.is_float else x.to(ops.F64)
    if dtype.name == _POWERS_OF_TWO:
        return _round_to_power(abs(x).to(ops.F64), saturate, round_mode).to(dtype)
    # An exponent that is off by one, just beside a power of two, rounds to that power all the same.
    step = _power_near(abs(x), info.minexp, info.maxexp) * 2.0**-info.nmant
    rounded = ops.rint(x / step) * step
    if saturate or dtype.bits < 8:
        rounded = ops.clip(rounded, -largest, largest)
    else:
        beyond = rounded * math.inf if dtype.name == _WITH_INFINITY else math.nan
        rounded = ops.where(abs(rounded) > largest, beyond, rounded)
    return (ops.where(ops.equal(rounded, 0), 0, rounded) if dtype.name.endswith("uz") else rounded).to(dtype)


def _power_near(magnitude: Tensor, lowest: int, highest: int) -> Tensor:
    """2 to the rounded-down logarithm, from a table, since `pow` is not exact on every back end."""
    exponent = ops.clip(ops.floor(ops.log(magnitude) / math.log(2)), lowest, highest)
    powers = ops.constant(2.0 ** np.arange(lowest, highest + 1), magnitude.dtype)
    return ops.take(powers, ops.where(ops.isnan(exponent), 0, exponent - lowest).to(ops.I64))


def _round_to_power(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    lowest, highest = 2.0**-127, 2.0**127
    near = _power_near(x, -128, 128)
    below = ops.where(near > x, near / 2, ops.where(near * 2 <= x, near * 2, near))
    goes_up: dict[str, Tensor | bool] = {"down": False, "up": x > below, "nearest": x >= below * 1.5}
    if round_mode not in goes_up:
        raise InvalidModel(f"round_mode must be up, down or nearest, not {round_mode!r}")
    power = ops.where(ops.isnan(x), x, ops.where(goes_up[round_mode], below * 2, below))
    if saturate:
        return ops.clip(power, lowest, highest)
    return ops.where((x < lowest) | (x > highest), math.nan, power)
