"""IREE has no sine in float64."""

from __future__ import annotations

import math

from tmpatch import Tensor, ops
from tmpatch_passes.lib.fourier import sine
from tmpatch_passes.targets.iree.target import iree

_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]


@iree.spells(sine)
def sine_by_series(angle: Tensor) -> Tensor:
    square, series = angle * angle, ops.constant(_SINE_SERIES[-1], ops.F64)
    for coefficient in reversed(_SINE_SERIES[:-1]):
        series = series * square + coefficient
    return series * angle
