"""All the steps of an LSTM, a GRU or a plain RNN. A group takes some of the batch in one direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tmpatch import ops
from tmpatch_passes.targets.iree_cpu.kernels.functions import sigmoid, tanh
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Index,
    Int,
    Vector,
    ceil_div,
    choose,
    holds,
    index_value,
    least,
    loop,
)
from tmpatch_passes.targets.iree_cpu.kernels.tiles import Sums, Tile, add_products, flat, spill_rows

STATES = 3
"""So many rows follow those of the steps: the last H, the last C, and the H before the last."""
TILES_PER_GROUP = 2


class Sizes(NamedTuple):
    steps: Any
    ways: Any
    batch: Any
    depth: Any
    hidden: Any
    """The depth in whole vectors."""
    reversed_way: Any


class Operands(NamedTuple):
    projected: Any
    """[step, batch, way, gate, hidden], with the biases."""
    weights: Any
    """[way, panel, depth, gate, lane]"""
    inner_bias: Any
    """[way, hidden], for a GRU that is linear before its reset."""
    initial: Any
    """H and C, each [way, batch, hidden] or None."""
    lengths: Any


def recurrence(group: Int, y: Buffer, size: Sizes, x: Operands, *, cell: str, tile: Tile) -> None:
    """y is [step or state, way, batch, hidden]. The tile has a vector for each gate."""
    work = _Work(group, y, size, x, tile)
    work.begin()
    for i in loop(0, size.steps):
        work.go_to(i)
        _CELLS[cell](work)


class _Unit(NamedTuple):
    """One vector of hidden units, of one entry in the batch."""

    row: Index
    column: Index
    fed: list[Vector]
    """The state's product with each gate's weights."""


class _Work:
    def __init__(self, group: Int, y: Buffer, size: Sizes, x: Operands, tile: Tile) -> None:
        self._y, self._size, self._x, self._tile, self._lanes = y, size, x, tile, tile.lanes
        self._spilt = Buffer.on_stack(tile.rows * tile.width, ops.F32)
        rows = tile.rows * TILES_PER_GROUP
        self._way, self._first = group % size.ways, group // size.ways * rows
        self._stop = least(self._first + rows, size.batch)
        self.memory = size.steps + 1

    def begin(self) -> None:
        self.go_to(0)
        for row in loop(self._first, self._stop):
            for j in loop(0, self._size.hidden, self._lanes):
                for state, given in zip((self.before, self.memory), self._x.initial):
                    first = given.load(self._at(0, row) + j, self._lanes) if given else self._zero()
                    self.store(state, _Unit(row, j, []), first)

    def go_to(self, i: Index) -> None:
        """H goes back and forth between two rows, so that it ends in the first."""
        steps = self._size.steps
        self._step = choose(holds(self._way, "eq", self._size.reversed_way), steps - 1 - i, i)
        self.before, self.after = (steps + (steps - i + n) % 2 * 2 for n in (0, 1))

    def each_unit(self, state: Index, gates: range, update: Callable[[_Unit], None]) -> None:
        hidden, lanes, tile = self._size.hidden, self._lanes, self._tile._replace(vectors=len(gates))
        for j in loop(0, hidden, lanes):
            weights = (self._way * hidden + j) * self._size.depth * self._tile.vectors

            def multiply(rows: Sequence[Index], weights: Index = weights) -> Sums:
                sums, starts = tile.zeros(len(rows), ops.F32), [self._at(state, row) for row in rows]
                for k in loop(0, self._size.depth, 1, flat(sums)):
                    right = [
                        self._x.weights.load(weights + k * self._tile.width + n * lanes, lanes) for n in gates
                    ]
                    add_products(sums, (self._y.spread(start + k, lanes) for start in starts), right)
                return sums

            for start in loop(self._first, self._stop, tile.rows):
                height = least(self._stop - start, tile.rows)
                spill_rows(start, height, tile, multiply, self._spilt, lambda i: i * tile.width)
                for i in loop(0, height):
                    fed = [self._spilt.load(i * tile.width + n * lanes, lanes) for n in range(len(gates))]
                    update(_Unit(start + i, j, fed))

    def projected(self, unit: _Unit, gate: int) -> Vector:
        size = self._size
        at = ((self._step * size.batch + unit.row) * size.ways + self._way) * self._tile.vectors + gate
        x: Vector = self._x.projected.load(at * size.hidden + unit.column, self._lanes)
        return x

    def inner_bias(self, unit: _Unit) -> Vector:
        bias = self._x.inner_bias
        return bias.load(self._way * self._size.hidden + unit.column, self._lanes) if bias else self._zero()

    def load(self, state: Index, unit: _Unit) -> Vector:
        return self._y.load(self._at(state, unit.row) + unit.column, self._lanes)

    def store(self, state: Index, unit: _Unit, x: Vector) -> None:
        self._y.store(self._at(state, unit.row) + unit.column, x)

    def if_live(self, unit: _Unit, new: Vector, otherwise: Vector) -> Vector:
        """Past the end of its sequence, an entry keeps its state and gives 0."""
        if self._x.lengths is None:
            return new
        step = Vector.spread(index_value(self._step), ops.I32, self._lanes)
        return new.where(step.compare("lt", self._x.lengths.spread(unit.row, self._lanes)), otherwise)

    def give(self, unit: _Unit, hidden: Vector) -> None:
        self.store(self._step, unit, self.if_live(unit, hidden, self._zero()))
        self.store(self.after, unit, self.if_live(unit, hidden, self.load(self.before, unit)))

    def _at(self, state: Index, row: Index) -> Any:
        return ((state * self._size.ways + self._way) * self._size.batch + row) * self._size.hidden

    def _zero(self) -> Vector:
        return Vector.full(0, ops.F32, self._lanes)


def _plain(work: _Work) -> None:
    work.each_unit(work.before, range(1), lambda u: work.give(u, tanh(work.projected(u, 0) + u.fed[0])))


def _long_short_term_memory(work: _Work) -> None:
    def update(u: _Unit) -> None:
        admit, show, retain, news = (work.projected(u, gate) + fed for gate, fed in enumerate(u.fed))
        old = work.load(work.memory, u)
        memory = sigmoid(retain) * old + sigmoid(admit) * tanh(news)
        work.store(work.memory, u, work.if_live(u, memory, old))
        work.give(u, sigmoid(show) * tanh(memory))

    work.each_unit(work.before, range(4), update)


def _blend(work: _Work, u: _Unit, keep: Vector, recalled: Vector) -> None:
    rest = Vector.full(1, keep.dtype, keep.lanes) - keep
    work.give(u, rest * tanh(work.projected(u, 2) + recalled) + keep * work.load(work.before, u))


def _gates(work: _Work, u: _Unit) -> list[Vector]:
    return [sigmoid(work.projected(u, gate) + u.fed[gate]) for gate in (0, 1)]


def _gated_after_product(work: _Work) -> None:
    def update(u: _Unit) -> None:
        keep, reset = _gates(work, u)
        _blend(work, u, keep, reset * (u.fed[2] + work.inner_bias(u)))

    work.each_unit(work.before, range(3), update)


def _gated_before_product(work: _Work) -> None:
    """Between the two products, the gates wait in rows that are free."""

    def open_gates(u: _Unit) -> None:
        keep, reset = _gates(work, u)
        work.store(work.after, u, keep)
        work.store(work.memory, u, reset * work.load(work.before, u))

    work.each_unit(work.before, range(2), open_gates)
    work.each_unit(work.memory, range(2, 3), lambda u: _blend(work, u, work.load(work.after, u), u.fed[0]))


_CELLS = {
    "RNN": _plain,
    "LSTM": _long_short_term_memory,
    "GRU": _gated_before_product,
    "linear GRU": _gated_after_product,
}


def groups(size: Sizes, tile: Tile) -> Any:
    return size.ways * ceil_div(size.batch, tile.rows * TILES_PER_GROUP)
