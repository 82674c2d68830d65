"""IREE stores a tensor that has two users, and computing it twice is faster. So the two are spelt apart."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor
from tmpatch_passes.lib.statistics import centred_and_variance, norm_along, relative_norm
from tmpatch_passes.targets.iree.target import iree


@iree.spells(centred_and_variance)
def centred_twice(x: Tensor, mean: Tensor, rounded_off: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    deviation = mean - x + rounded_off
    return x - mean - rounded_off, (deviation * deviation).mean(axes, keepdims=True)


@iree.spells(relative_norm)
def norm_of_negated(x: Tensor, unit: Tensor, p: int, axis: int) -> Tensor:
    """The sign tells this quotient from the one in the result."""
    return norm_along(x / -unit, p, axis)
