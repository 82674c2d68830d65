"""Writes formulas into a result: one into all of it, or each into its part, as for a concatenation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula, Source
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Int,
    Vector,
    branches,
    ceil_div,
    choose,
    holds,
    least,
    loop,
    most,
)

ELEMENTS_PER_GROUP = 1 << 14


class Part(NamedTuple):
    formula: Formula
    place: Source
    """Where in the result its elements go."""
    size: Any
    columns: Any
    lanes: Any


def elementwise(group: Int, y: Buffer, parts: Sequence[Part]) -> None:
    """The groups are dealt to the parts in turn. Each writes one run of elements, which may begin within a row."""
    start: Any = group * ELEMENTS_PER_GROUP
    for formula, place, size, columns, lanes in parts:
        first, last = least(most(start, 0), size), most(least(start + ELEMENTS_PER_GROUP, size), 0)
        width = most(columns, 1)
        for i in loop(first // width, ceil_div(last, width)):
            row, skipped = formula.row(i, columns, lanes), i * columns
            into, stop = place.start_of_row(i, row.places, columns), least(last - skipped, columns)
            for j in loop(most(first - skipped, 0), stop, lanes):
                y.store(into + j * place.step, row.at(j, stop - j), stop - j)
        start = start - ceil_div(size, ELEMENTS_PER_GROUP) * ELEMENTS_PER_GROUP


def joined_rows(
    group: Int, y: Buffer, old: Buffer, new: Buffer, rows: Buffer, sizes: Sequence[Int], *, lanes: int
) -> None:
    """y[p, i] is row rows[p, i] of old[p] and new[p] joined, or 0 beyond them. A group writes some rows of one p."""
    count, old_count, new_count, width, per_group = sizes
    chunks = ceil_div(count, per_group)
    plane, first = group // chunks, group % chunks * per_group
    for i in loop(plane * count + first, plane * count + least(first + per_group, count)):
        row = most(rows.index(i), 0)
        is_old = holds(row, "lt", old_count)
        source = old.unless(is_old, new)
        start = choose(is_old, plane * old_count + row, plane * new_count + row - old_count) * width
        for exists in branches(holds(row, "lt", old_count + new_count)):
            for j in loop(0, width, lanes):
                x = source.load(start + j, lanes, width - j) if exists else Vector.full(0, y.dtype, lanes)
                y.store(i * width + j, x, width - j)
