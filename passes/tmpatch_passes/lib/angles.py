"""Takes whole turns off float32 angles of any size. It serves tensors, and the vectors of a kernel."""

from __future__ import annotations

import math
from typing import Any

from tmpatch import ops

# 1 / (2 pi), in units of 2^-256.
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EAF7AEF158
# A float32 from 1/2 up is a multiple of 2^-24, so it is a sum of four digits of 38 bits with these weights.
_DIGIT_EXPONENTS = (90, 52, 14, -24)
_EXTRA_BITS = 25
"""What a product with such a digit has room for."""


def quarters_and_rest(angle: Any) -> tuple[Any, Any]:
    """The nearest number of quarter turns, modulo 4, and the angle that is left. It takes finite angles from 1/2 up.

    This is Payne and Hanek's reduction: in units of 2^-64 turns, int64 drops the whole turns as it wraps.
    """
    terms = []
    for exponent in _DIGIT_EXPONENTS:
        digit = (angle * 2.0**-exponent).to(ops.I64)
        angle = angle - digit.to(ops.F32) * 2.0**exponent
        whole, fraction = divmod(_TURNS_PER_RADIAN >> (192 - exponent - _EXTRA_BITS), 1 << _EXTRA_BITS)
        terms.append(digit * ((whole + 2**63) % 2**64 - 2**63) + (digit * fraction >> _EXTRA_BITS))
    turns = sum(terms[1:], terms[0])
    quarters = turns + (1 << 61) >> 62
    return quarters.to(ops.I32), (turns - (quarters << 62)).to(ops.F32) * (math.tau / 2**64)
