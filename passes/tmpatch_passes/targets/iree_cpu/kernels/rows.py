"""Softmax and the normalisations, one row at a time while it is in the cache."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from tmpatch import ops
from tmpatch.targets import Value
from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula
from tmpatch_passes.targets.iree_cpu.kernels.functions import exp_of_nonpositive
from tmpatch_passes.targets.iree_cpu.kernels.language import Buffer, Index, Int, Variable, Vector, least, loop
from tmpatch_passes.targets.iree_cpu.kernels.reduction import as_float

_RUN = 256


class Rows(NamedTuple):
    buffer: Any
    offset: Any
    stride: Any
    count: Any
    columns: Any
    per_group: Any


def softmax(group: Int, y: Buffer, x: Rows, *, lanes: int) -> None:
    for i in own_rows(group, x):
        peak, total = (Variable(Vector.full(first, ops.F32, lanes)) for first in (-math.inf, 0))
        for j in loop(0, x.columns, lanes, [peak]):
            peak.now = peak.now.at_least(read(x, i, j, lanes).first(x.columns - j, -math.inf))
        largest = peak.now.across(Vector.at_least)
        for j in loop(0, x.columns, lanes, [total]):
            power = exp_of_nonpositive(read(x, i, j, lanes) - largest)
            y.store(i * x.columns + j, power, x.columns - j)
            total.now = total.now + power.first(x.columns - j, 0)
        share = Vector.full(1, ops.F32, lanes) / total.now.across(operator.add)
        for j in loop(0, x.columns, lanes):
            y.store(i * x.columns + j, y.load(i * x.columns + j, lanes, x.columns - j) * share, x.columns - j)


def normalize(
    group: Int, y: Buffer, finish: Formula, x: Rows, epsilon: Value, *, centres: bool, lanes: int
) -> None:
    """A second mean, of the centred values, finds what the first one lost to rounding."""
    count, zero = as_float(x.columns, lanes), Vector.full(0, ops.F32, lanes)

    def mean(i: Int, term: Callable[[Vector], Vector]) -> Vector:
        total = Variable(zero)
        for start in loop(0, x.columns, _RUN * lanes, [total]):
            run = Variable(zero)
            for j in loop(start, least(start + _RUN * lanes, x.columns), lanes, [run]):
                run.now = run.now + term(read(x, i, j, lanes)).first(x.columns - j, 0)
            total.now = total.now + run.now
        return total.now.across(operator.add) / count

    def centring(i: Int) -> Callable[[Vector], Vector]:
        if not centres:
            return lambda v: v
        rough = mean(i, lambda v: v)
        rest = mean(i, lambda v: v - rough)
        return lambda v: v - rough - rest

    for i in own_rows(group, x):
        centred = centring(i)
        variance = mean(i, lambda v, centred=centred: centred(v) * centred(v))  # type: ignore[misc]
        factor = (zero + 1.0) / (variance + Vector.spread(epsilon, ops.F32, lanes)).apply("math.sqrt")
        row = finish.row(i, x.columns, lanes)
        for j in loop(0, x.columns, lanes):
            y.store(
                i * x.columns + j,
                row.at(j, x.columns - j, centred(read(x, i, j, lanes)) * factor),
                x.columns - j,
            )


def own_rows(group: Int, x: Rows) -> Any:
    return loop(group * x.per_group, least((group + 1) * x.per_group, x.count))


def read(x: Rows, row: Index, column: Index, lanes: int) -> Vector:
    vector: Vector = x.buffer.load(x.offset + row * x.stride + column, lanes, x.columns - column)
    return vector
