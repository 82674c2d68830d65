"""The largest few of each row. They are kept in order, and most vectors of the row hold none that could join them."""

from __future__ import annotations

import math

from tmpatch import ops
from tmpatch.targets import Value
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Int,
    Variable,
    Vector,
    least,
    loop,
    most,
    when,
)
from tmpatch_passes.targets.iree_cpu.kernels.rows import Rows, own_rows, read

MOST_SELECTED = 2048


def selection(group: Int, y: Buffer, x: Rows, count: Int, *, descending: bool, lanes: int) -> None:
    """Gives the indices. Equal elements keep their order, and NaN counts as infinity."""
    keys, places = (Buffer.on_stack(MOST_SELECTED, dtype) for dtype in (ops.F32, ops.I32))

    def key(value: Vector) -> Vector:
        value = value.where(value.compare("eq", value), math.inf)
        return value if descending else value * -1.0

    def joins(candidate: Vector) -> Value:
        """A place that is still free holds NaN."""
        return (candidate.compare("le", keys.spread(most(count - 1, 0), 1)) ^ True).scalar()

    def insert(new_key: Vector, new_place: Vector) -> None:
        passed = [Variable(Vector.full(math.inf, ops.F32, lanes)), Variable(new_place)]
        for at in loop(0, count, lanes, passed):
            old = [each.load(at, lanes) for each in (keys, places)]
            moved = [a.now.picked(range(lanes - 1, 2 * lanes - 1), b) for a, b in zip(passed, old)]
            stays, is_next = old[0].compare("ge", new_key), moved[0].compare("ge", new_key)
            for n, (buffer, new) in enumerate(((keys, new_key), (places, new_place))):
                buffer.store(at, old[n].where(stays, new.where(is_next, moved[n])))
                passed[n].now = old[n]

    for i in own_rows(group, x):
        for at in loop(0, count, lanes):
            keys.store(at, Vector.full(math.nan, ops.F32, lanes))
        for start in loop(0, x.columns, lanes):
            with when(joins(key(read(x, i, start, lanes)).folded(Vector.at_least))):
                for j in loop(start, least(start + lanes, x.columns)):
                    candidate = key(read(x, i, j, 1))
                    with when(joins(candidate)):
                        insert(candidate.picked([0] * lanes), Vector.spread(j.value, ops.I32, lanes))
        for at in loop(0, count, lanes):
            y.store(i * count + at, places.load(at, lanes).to(ops.I64), count - at)
