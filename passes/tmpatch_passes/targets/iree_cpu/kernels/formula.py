"""Elementwise ops inside a kernel. Their elements are numbered by row and column, and vectors run along a row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tmpatch import DType
from tmpatch_passes.targets.iree_cpu.kernels.functions import FUNCTIONS
from tmpatch_passes.targets.iree_cpu.kernels.language import Index, Int, Vector, index_value


class Source(NamedTuple):
    """An operand in memory. Without a buffer, each element is its own address."""

    buffer: Any
    dtype: DType
    offset: Any
    strides: Any
    """For each of the formula's axes, the columns last. None if its elements are in the formula's own order."""
    tables: Any = ()
    """For each axis, None or the indices at which it is read."""

    def start_of_row(self, row: Index, places: Sequence[Index], columns: Index) -> Index:
        if self.strides is None:
            return self.offset + row * columns
        return sum((self._along(axis, place) for axis, place in enumerate(places)), self.offset)

    @property
    def step(self) -> Index:
        return 1 if self.strides is None else self.strides[-1]

    def read(self, start: Index, column: Index, lanes: int, count: Index | None) -> Vector:
        """With more than one lane, the step must be 0 or 1."""
        at = start + (column if self.strides is None else self._along(-1, column))
        if self.buffer is None:
            first = Vector.spread(index_value(at), self.dtype, lanes)
            return (
                first if lanes == 1 or self.step == 0 else first + Vector.of(range(lanes), self.dtype, lanes)
            )
        x: Vector = self.buffer.spread(at, lanes) if self.step == 0 else self.buffer.load(at, lanes, count)
        return x.to(self.dtype)

    def _along(self, axis: int, place: Index) -> Any:
        table = self.tables[axis] if self.tables else None
        return (place if table is None else table.index(place)) * self.strides[axis]


class Scalar(NamedTuple):
    number: Any
    dtype: DType

    def spread(self, lanes: int) -> Vector:
        if isinstance(self.number, int | float):
            return Vector.full(self.number, self.dtype, lanes)
        return Vector.spread(
            self.number.value if isinstance(self.number, Int) else self.number, self.dtype, lanes
        )


class Step(NamedTuple):
    """`operands` are places among the formula's leaves and earlier steps; None for one that is left out."""

    function: str
    operands: tuple[int | None, ...]
    dtype: DType


class Formula(NamedTuple):
    """Its value is that of its last step, or of its only leaf. A leaf of None is what the kernel itself computes."""

    heights: Any
    """The sizes of the axes that number the rows, but for the first."""
    leaves: Any
    steps: Any

    def row(self, row: Index, columns: Index, lanes: int) -> Row:
        places, rest = list[Index](), row
        for height in reversed(self.heights):
            places.insert(0, rest % height)
            rest = rest // height
        return Row(self, row, [rest, *places], columns, lanes)


class Row:
    """What does not change along the row is read once."""

    def __init__(
        self, formula: Formula, row: Index, places: Sequence[Index], columns: Index, lanes: int
    ) -> None:
        self.places, self._formula, self._lanes = places, formula, lanes
        self._starts = [
            leaf.start_of_row(row, places, columns) if isinstance(leaf, Source) else 0
            for leaf in formula.leaves
        ]
        self._uniform = [self._read_once(leaf, start) for leaf, start in zip(formula.leaves, self._starts)]

    def at(self, column: Index, count: Index | None, given: Vector | None = None) -> Vector:
        values: list[Any] = [
            given if leaf is None else uniform or leaf.read(start, column, self._lanes, count)
            for leaf, start, uniform in zip(self._formula.leaves, self._starts, self._uniform)
        ]
        for function, operands, dtype in self._formula.steps:
            values.append(
                FUNCTIONS[function](*(None if i is None else values[i] for i in operands)).to(dtype)
            )
        result: Vector = values[-1]
        return result

    def _read_once(self, leaf: Source | Scalar | None, start: Index) -> Vector | None:
        if isinstance(leaf, Scalar):
            return leaf.spread(self._lanes)
        return leaf.read(start, 0, self._lanes, None) if leaf is not None and leaf.step == 0 else None
