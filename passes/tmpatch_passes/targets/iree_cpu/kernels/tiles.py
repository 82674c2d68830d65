"""The loops that all matrix products share: a tile of sums stays in registers, and a formula then finishes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tmpatch import DType, Size, ops
from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Index,
    Int,
    Variable,
    Vector,
    branches,
    ceil_div,
    holds,
    least,
    loop,
)
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine

Sums = list[list[Variable]]
# With fewer rows left than this, each is done alone.
_FEW_ROWS = 3


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def zeros(self, rows: int, dtype: DType) -> Sums:
        zero = Vector.full(0, dtype, self.lanes)
        return [[Variable(zero) for _ in range(self.vectors)] for _ in range(rows)]


def best_tile(columns: Size, registers: int | None = None) -> Tile:
    """The widest that wastes few lanes. Beside the sums, registers hold a row of the right operand and one element."""
    lanes, registers = machine().lanes_for(columns), registers or machine().registers
    tiles = [Tile(min((registers - n - 1) // n, 8), n, lanes) for n in (4, 3, 2, 1) if n * 7 + 1 <= registers]
    if not isinstance(columns, int):
        return tiles[0]

    def cost(tile: Tile) -> float:
        return float(ceil_div(columns, tile.width) * tile.width * (1 + 0.25 / tile.vectors))

    return min(tiles, key=cost)


def flat(sums: Sums) -> list[Variable]:
    return [each for row in sums for each in row]


def add_products(sums: Sums, lefts: Iterable[Vector], right: Sequence[Vector]) -> None:
    """One step of a product: an element for each row, times a row of the right operand."""
    for left, totals in zip(lefts, sums):
        for total, vector in zip(totals, right):
            total.now = total.now.plus_product(left, vector)


def spill_rows(
    start: Index,
    height: Index,
    tile: Tile,
    multiply: Callable[[Sequence[Index]], Sums],
    into: Buffer,
    place: Callable[[Index], Index],
) -> None:
    """Stores the sums of up to a tile of rows, the ith at `place(i)`. Those past the end repeat the last one."""

    def spill(rows: Sequence[Index], first: Index) -> None:
        for i, sums in enumerate(multiply(rows)):
            for n, each in enumerate(sums):
                into.store(place(first + i) + n * tile.lanes, each.now)

    for is_few in branches(holds(height, "lt", _FEW_ROWS)):
        if is_few:
            for i in loop(0, height):
                spill([start + i], i)
        else:
            spill([start, *(start + least(i, height - 1) for i in range(1, tile.rows))], 0)


class Matrices(NamedTuple):
    """A batch of results. They lie one after another or, as a grouped convolution's, `side_by_side`."""

    rows: Any
    columns: Any
    rows_per_group: Any
    is_ragged: bool
    """Whether a row may end within a panel."""
    side_by_side: Any = None
    """How many there are."""

    def groups(self, batch: Size, tile: Tile) -> Size:
        count: Size = batch * ceil_div(self.rows, self.rows_per_group) * ceil_div(self.columns, tile.width)
        return count


def matrices(
    rows: Size, columns: Size, depth: Size, tile: Tile, side_by_side: Size | None = None
) -> Matrices:
    """A group's rows of the left operand stay in the second-level cache while the panels of the right one pass."""
    tiles = ops.clip(48_000 // max(depth if isinstance(depth, int) else 512, 1) // tile.rows, 16, 128)
    return Matrices(rows, columns, tiles * tile.rows, columns % tile.width != 0, side_by_side)


def by_tiles(
    group: Int,
    y: Buffer,
    finish: Formula,
    size: Matrices,
    tile: Tile,
    dtype: DType,
    multiply: Callable[[Index, Index, Sequence[Index]], Sums],
) -> None:
    """`multiply(batch, panel, rows)` gives the sums for those rows, in one panel of `tile.width` columns."""
    spilt = Buffer.on_stack(tile.rows * tile.width, dtype)
    panels, chunks = ceil_div(size.columns, tile.width), ceil_div(size.rows, size.rows_per_group)
    panel, chunk, batch = group % panels, group // panels % chunks, group // panels // chunks
    first, left = chunk * size.rows_per_group, panel * tile.width
    stop, rest = least(first + size.rows_per_group, size.rows), size.columns - left
    top, columns = batch * size.rows, size.columns
    if size.side_by_side is not None:
        top, left, columns = 0, left + batch * size.columns, size.columns * size.side_by_side

    for start in loop(first, stop, tile.rows):
        height = least(stop - start, tile.rows)
        spill_rows(start, height, tile, partial(multiply, batch, panel), spilt, lambda i: i * tile.width)
        for i in loop(0, height):  # The vectors of a row go together, and hide each other's latency.
            row, count = top + start + i, rest if size.is_ragged else None
            result = finish.row(row, columns, tile.width).at(
                left, count, spilt.load(i * tile.width, tile.width)
            )
            y.store(row * columns + left, result, count)
