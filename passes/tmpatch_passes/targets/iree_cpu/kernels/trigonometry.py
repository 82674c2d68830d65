"""Sine, cosine and tangent on vectors, good over the whole range."""

from __future__ import annotations

import math

from tmpatch import ops
from tmpatch_passes.lib.angles import quarters_and_rest
from tmpatch_passes.targets.iree_cpu.kernels.language import Variable, Vector, branches

# pi / 2 in parts. All but the last have 11 bits, so their products with up to 2^13 quarter turns are exact.
_QUARTER_TURN = (1.5703125, 0.0004837512969970703, 7.549533620476723e-08, 2.563344151594519e-12)
_MODERATE = 12000.0
_SINE_TERMS = [(-1) ** n / math.factorial(2 * n + 1) for n in range(5)]
_COSINE_TERMS = [(-1) ** n / math.factorial(2 * n) for n in range(6)]


def sin(x: Vector) -> Vector:
    return _sine_after(*_reduced(x))


def cos(x: Vector) -> Vector:
    quarters, sine, cosine = _reduced(x)
    return _sine_after(quarters + 1, sine, cosine)


def tan(x: Vector) -> Vector:
    quarters, sine, cosine = _reduced(x)
    is_odd = (quarters & 1).compare("ne", 0)
    return (cosine * -1).where(is_odd, sine) / sine.where(is_odd, cosine)


def _sine_after(quarters: Vector, sine: Vector, cosine: Vector) -> Vector:
    y = cosine.where((quarters & 1).compare("ne", 0), sine)
    return (y.bits_as(ops.I32) ^ (quarters & 2) << 30).bits_as(ops.F32)


def _reduced(x: Vector) -> tuple[Vector, Vector, Vector]:
    """The quarter turns, and the sine and cosine of the rest. Only a vector with a large angle takes the long way."""
    rounder = Vector.full(1.5 * 2**23, x.dtype, x.lanes)
    shifted = rounder.plus_product(x, 2 / math.pi)
    quarters, rest, count = Variable(shifted.bits_as(ops.I32)), Variable(x), shifted - rounder
    for part in _QUARTER_TURN:
        rest.now = rest.now - count * part
    is_large = abs(x).compare("gt", _MODERATE) & abs(x).compare("lt", math.inf)
    for has_large in branches(is_large.folded(Vector.__or__).scalar(), [quarters, rest]):
        if has_large:
            for each, exact in zip((quarters, rest), quarters_and_rest(x.where(is_large, 0.0))):
                each.now = exact.where(is_large, each.now)
    return quarters.now, *_sine_and_cosine(rest.now)


def _sine_and_cosine(rest: Vector) -> tuple[Vector, Vector]:
    """Within an eighth of a turn, where Taylor's series are good to 2e-9."""
    square = rest * rest

    def series(terms: list[float]) -> Vector:
        y = square * terms[-1] + terms[-2]
        for term in reversed(terms[:-2]):
            y = y * square + term
        return y

    return rest * series(_SINE_TERMS), series(_COSINE_TERMS)
