"""Products of floats without rounding, for a dialect that has no wider type to compute in."""

from __future__ import annotations

import numpy as np

from tmpatch import DType, Tensor


def half_bits(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).nmant) // 2 + 1


def leading_bits(x: Tensor) -> Tensor:
    """Veltkamp's split. The product of two such numbers, or of what is left of them, is exact."""
    scaled = x * float((1 << half_bits(x.dtype)) + 1)
    return scaled - (scaled - x)


def exact_rest(dividend: Tensor, quotient: Tensor, divisor: Tensor) -> Tensor:
    """`dividend - quotient * divisor` without rounding, for a quotient of leading bits."""
    leading = leading_bits(divisor)
    return dividend - quotient * leading - quotient * (divisor - leading)
