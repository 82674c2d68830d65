"""A batch's statistics in two passes over it, where the rule takes three."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.lib.statistics import batch_moments, moments
from tmpatch_passes.targets.iree_cpu.target import iree_cpu


@iree_cpu.spells(batch_moments)
def moments_in_two_passes(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    mean, centred, variance = moments(x, axes)
    return ops.squeeze(mean, axes), centred, ops.squeeze(variance, axes)
