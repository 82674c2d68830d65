"""IREE can corrupt its heap on a loop that carries dynamic tensors whose rows are not aligned."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Size, Tensor, ops
from tmpatch_passes.lib.rnn import Collected, TimeStep, collect, collect_by_pages
from tmpatch_passes.targets.iree.target import iree

_ALIGNED_FLOATS = 16


@iree.spells(collect)
def collect_aligned(steps: Size, step: TimeStep, state: list[Tensor], outputs: int) -> Collected:
    """The state is padded while the loop carries it."""
    width = state[0].shape[1]
    if not isinstance(width, int) or (isinstance(steps, int) and state[0].is_static):
        return collect_by_pages(steps, step, state, outputs)

    def widened(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [ops.pad(x, [(0, -width % _ALIGNED_FLOATS)]) for x in tensors]

    def narrowed(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [x[..., :width] for x in tensors]

    def wide_step(i: Size, carried: Sequence[Tensor]) -> Collected:
        following, rows = step(i, narrowed(carried))
        return widened(following), widened(rows)

    last, y = collect_by_pages(steps, wide_step, widened(state), outputs)
    return narrowed(last), narrowed(y)
