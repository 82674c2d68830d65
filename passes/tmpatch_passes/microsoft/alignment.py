"""The ops with which onnxruntime's export of Whisper aligns tokens with the audio."""

from __future__ import annotations

import math

from tmpatch import InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.checks import check_rank

rules = RuleSet("decompose-microsoft-alignment", "UnfoldTensor and DynamicTimeWarping", "com.microsoft")

# Where a path came from, as bits.
_UP, _LEFT = 1, 2


@rules.rule("UnfoldTensor", 1)
def unfold_tensor(x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    """The windows take the place of the axis, and their elements come last."""
    if size < 1 or step < 1:
        raise InvalidModel(f"size and step must be positive, not {size} and {step}")
    axis = x.axis(dim)
    ops.require(size <= x.shape[axis], "size is larger than the axis")
    starts = ops.arange(ops.maximum(x.shape[axis] - size, 0) // step + 1) * step
    return ops.moveaxis(ops.take(x, starts[:, None] + ops.arange(size), axis), axis + 1, -1)


@rules.rule("DynamicTimeWarping", 1)
def dynamic_time_warping(costs: Tensor) -> Tensor:
    """The rows and the columns of the cheapest path from the first corner to the last."""
    check_rank(costs, "input", 2, 3)
    if costs.rank == 3:
        costs = ops.with_shape(costs, [1, *costs.shape[1:]])[0]
    if 0 in costs.shape:
        return ops.full([2, 0], 0, ops.I32)
    ops.require(ops.minimum(*costs.shape) > 0, "its input is empty")
    moves = _moves(costs.widen())
    longest = moves.shape[0]

    def back(row: Tensor, column: Tensor, start: Tensor, path: Tensor) -> list[Tensor]:
        move, start = ops.gather(moves, [row + column, row]).to(ops.I64), start - 1
        path = ops.where(ops.equal(ops.arange(longest), start), ops.stack([row, column])[:, None], path)
        return [row - (move & _UP), column - (move >> 1), start, path]

    corner = [ops.constant(size - 1) for size in costs.shape]
    _, _, start, path = ops.while_loop(
        lambda row, column, *_: (row >= 0) & (column >= 0),
        back,
        [*corner, ops.constant(longest), ops.full([2, longest], 0, ops.I64)],
    )
    first = ops.clip(start.item(), 0, longest)
    return ops.narrow(path, 1, first, longest - first).to(ops.I32)


def _moves(costs: Tensor) -> Tensor:
    """For [row + column, row], whence the best path comes. An antidiagonal needs only the two before it."""
    rows, columns = costs.shape
    row, count = ops.arange(rows), ops.maximum(rows + columns - 1, 1)

    def sweep(diagonal: Size, corner: Tensor, left: Tensor, moves: Tensor) -> list[Tensor]:
        up = ops.where(row > 0, ops.take(left, ops.maximum(row - 1, 0)), math.inf)
        # As in onnxruntime, any tie for the cheapest goes left, even if that costs more.
        from_corner, from_up = (corner < up) & (corner < left), (up < corner) & (up < left)
        move = ops.where(from_corner, _UP | _LEFT, ops.where(from_up, _UP, _LEFT))
        column = diagonal - row
        own = ops.gather(costs, [row, ops.clip(column, 0, columns - 1)])
        totals = ops.where(from_corner, corner, ops.where(from_up, up, left)) + own
        totals = ops.where((column >= 0) & (column < columns), totals, math.inf)
        return [up, totals, ops.update_slice(moves, move.to(ops.I32)[None], 0, diagonal)]

    unreached = ops.full([rows], math.inf, costs.dtype)
    start = [ops.where(row > 0, unreached, 0), unreached, ops.full([count, rows], 0, ops.I32)]
    return ops.for_loop(count, sweep, start)[2]
