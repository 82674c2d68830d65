"""Permutes axes, in squares that are transposed in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tmpatch import ops
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Index,
    Int,
    ceil_div,
    holds,
    least,
    loop,
    transposed,
    when,
)

_SIDE = 64
"""Of the square that a group takes."""
_ELEMENTS_PER_GROUP = 1 << 13


class Move(NamedTuple):
    """An axis, with its stride in the operand and in the result."""

    size: Any
    source: Any
    place: Any


class Moves(NamedTuple):
    """The axes `down` together are adjacent in the operand, and `across` is so in the result."""

    outer: Any
    down: Any
    across: Move
    source: Any
    place: Any
    per_group: Any = 1
    """How many squares."""

    def squares(self) -> tuple[Any, Any, Any]:
        rows = _size(self.down)
        return _size(self.outer), ceil_div(rows, _SIDE), ceil_div(self.across.size, _SIDE)

    def in_groups(self) -> tuple[Any, Moves]:
        sides = (min(n, _SIDE) if isinstance(n, int) else _SIDE for n in (_size(self.down), self.across.size))
        per_group = _ELEMENTS_PER_GROUP // ops.product(sides)
        return ceil_div(ops.product(self.squares()), per_group), self._replace(per_group=per_group)


def transposition(group: Int, y: Buffer, x: Buffer, moves: Moves, *, lanes: int) -> None:
    """Columns past the end repeat the last one."""
    (batch, down, across), rows, (columns, stride, _) = moves.squares(), _size(moves.down), moves.across
    for square in loop(group * moves.per_group, least((group + 1) * moves.per_group, batch * down * across)):
        source, place = _starts(square // across // down, moves.outer)
        source, place = source + moves.source, place + moves.place
        top, left = square // across % down * _SIDE, square % across * _SIDE
        for i in loop(top, least(top + _SIDE, rows), lanes):
            places = [place + _starts(i + n, moves.down)[1] for n in range(lanes)]
            for j in loop(left, least(left + _SIDE, columns), lanes):
                starts = (source + least(j + n, columns - 1) * stride for n in range(lanes))
                for n, row in enumerate(transposed([x.load(start + i, lanes, rows - i) for start in starts])):
                    with when(holds(i + n, "lt", rows)):
                        y.store(places[n] + j, row, columns - j)


def _size(axes: Sequence[Move]) -> Any:
    size = 1
    for axis in axes:
        size = axis.size * size
    return size


def _starts(number: Index, axes: Sequence[Move]) -> tuple[Any, Any]:
    source = place = 0
    for n, axis in reversed(list(enumerate(axes))):
        at, number = (number % axis.size, number // axis.size) if n else (number, 0)
        source, place = source + at * axis.source, place + at * axis.place
    return source, place
