"""Sums, maxima and minima of a formula: along rows, or down columns."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tmpatch import DType, ops
from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Index,
    Int,
    Variable,
    Vector,
    ceil_div,
    least,
    loop,
)

_COMBINE: dict[str, Callable[[Vector, Vector], Vector]] = {
    "sum": operator.add,
    "mean": operator.add,
    "max": Vector.larger,
    "min": Vector.smaller,
}
# Terms are added in runs of this many, and then the runs: one long sum would round more.
_RUN = 256


def reduce_rows(
    group: Int,
    y: Buffer,
    x: Formula,
    results: Int,
    per_group: Int,
    rows: Int,
    columns: Int,
    *,
    kind: str,
    lanes: int,
) -> None:
    """Each result is of all the elements of `rows` rows."""
    neutral = _neutral(kind, y.dtype)

    def along(i: Index) -> Vector:
        row = x.row(i, columns, lanes)
        return _total(
            kind, y.dtype, lanes, columns, lanes, lambda j: row.at(j, columns - j).first(columns - j, neutral)
        )

    for n in loop(group * per_group, least((group + 1) * per_group, results)):
        total = _total(kind, y.dtype, lanes, rows, 1, lambda i, n=n: along(n * rows + i))  # type: ignore[misc]
        y.store(n, _finished(kind, total.folded(_COMBINE[kind]), rows * columns))


def reduce_columns(
    group: Int, y: Buffer, x: Formula, rows: Int, columns: Int, parts: Int, *, kind: str, lanes: int
) -> None:
    """Each run of `rows` rows gives a row for each of its parts, whose means add up to that of the whole.

    A group takes `lanes` columns of one part.
    """
    strips = ceil_div(columns, lanes)
    n, j = group // strips, group % strips * lanes
    first, stop = n * rows // parts, (n + 1) * rows // parts
    total = _total(
        kind, y.dtype, lanes, stop - first, 1, lambda i: x.row(first + i, columns, lanes).at(j, columns - j)
    )
    y.store(n * columns + j, _finished(kind, total, rows), columns - j)


def _total(
    kind: str, dtype: DType, lanes: int, stop: Int, step: int, term: Callable[[Int], Vector]
) -> Vector:
    neutral, combine = Vector.full(_neutral(kind, dtype), dtype, lanes), _COMBINE[kind]
    total = Variable(neutral)
    for start in loop(0, stop, step * _RUN, [total]):
        run = Variable(neutral)
        for i in loop(start, least(start + step * _RUN, stop), step, [run]):
            run.now = combine(run.now, term(i))
        total.now = combine(total.now, run.now)
    return total.now


def _neutral(kind: str, dtype: DType) -> float:
    return {"max": dtype.lowest, "min": dtype.highest}.get(kind, 0)


def _finished(kind: str, total: Vector, count: Any) -> Vector:
    return total / as_float(count, total.lanes) if kind == "mean" else total


def as_float(count: Int, lanes: int) -> Vector:
    return Vector.spread(count.value, ops.I64, 1).to(ops.F32).picked([0] * lanes)
