"""Attention that never stores its scores: the keys pass in blocks, and each query's softmax is kept up as they do.

Keys and values are read in place. The queries of all the heads that share them are rows of one product.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from tmpatch import ops
from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula
from tmpatch_passes.targets.iree_cpu.kernels.functions import exp_of_nonpositive
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Index,
    Int,
    Variable,
    Vector,
    branches,
    ceil_div,
    holds,
    index_value,
    least,
    loop,
    transposed,
    when,
)
from tmpatch_passes.targets.iree_cpu.kernels.tiles import Tile, add_products, flat

ROWS_PER_GROUP = 132
MOST_TRANSPOSED = 4096
"""How many elements of a block of keys fit on the stack."""
# With fewer rows, transposing the keys costs more than it saves.
_FEW_ROWS = 6


class Heads(NamedTuple):
    """[batch, head, token, feature], with adjacent features."""

    buffer: Any
    offset: Any
    batch_stride: Any
    head_stride: Any
    token_stride: Any

    def at(self, batch: Index, head: Index, token: Index) -> Any:
        return self.offset + batch * self.batch_stride + head * self.head_stride + token * self.token_stride


class Sizes(NamedTuple):
    key_heads: Any
    sharing: Any
    """How many heads of queries share one of keys."""
    queries: Any
    keys: Any
    depth: Any
    value_depth: Any


def attention(
    group: Int,
    y: Buffer,
    score: Formula,
    size: Sizes,
    q: Heads | None,
    k: Heads | None,
    v: Heads,
    sinks: Buffer | None,
    *,
    tile: Tile,
    value_tile: Tile,
    zeroes_nan: bool,
) -> None:
    """y is [batch, query, head, feature]. `score` takes q . k; without those it has the scores itself."""
    work = _Work(group, y, size, tile, value_tile)
    work.begin(sinks)
    for first_key in loop(0, size.keys, tile.width):
        keys = least(size.keys - first_key, tile.width)
        is_few = holds(work.height, "lt", _FEW_ROWS)
        if k is not None:
            with when(holds(work.height, "ge", _FEW_ROWS)):
                work.transpose(k, first_key, keys)
        for start in loop(0, work.height, tile.rows):
            height = least(work.height - start, tile.rows)
            rows = [start + least(i, height - 1) for i in range(tile.rows)]
            if q is not None and k is not None:
                for case in branches(is_few):
                    work.dot_each(q, k, start, height, first_key, keys) if case else work.multiply(q, rows)
            for i in loop(0, height):
                work.weigh(score, start + i, i, first_key, keys)
            for case in branches(holds(height, "lt", 3)):
                if case:
                    for i in loop(0, height):
                        work.add_values(v, [start + i], i, first_key, keys)
                else:
                    work.add_values(v, rows, None, first_key, keys)
    work.end(zeroes_nan)


class _Work:
    """One group: some rows of one batch entry and one head of keys. The result holds the sums meanwhile."""

    def __init__(self, group: Int, y: Buffer, size: Sizes, tile: Tile, value_tile: Tile) -> None:
        self._y, self._size, self._tile, self._value_tile, self._lanes = y, size, tile, value_tile, tile.lanes
        rows = size.sharing * size.queries
        chunks = ceil_div(rows, ROWS_PER_GROUP)
        self._batch, self._key_head = group // chunks // size.key_heads, group // chunks % size.key_heads
        self._first = group % chunks * ROWS_PER_GROUP
        self.height = least(rows - self._first, ROWS_PER_GROUP)
        self._transposed = Buffer.on_stack(
            ceil_div(size.depth, tile.lanes) * tile.lanes * tile.width, ops.F32
        )
        self._scores = Buffer.on_stack(tile.rows * tile.width, ops.F32)
        self._fading = Buffer.on_stack(tile.rows, ops.F32)
        self._peaks = Buffer.on_stack(ROWS_PER_GROUP, ops.F32)
        self._totals = Buffer.on_stack(ROWS_PER_GROUP * tile.lanes, ops.F32)
        # For each row: its head, its query, and where its result is.
        self._places = Buffer.on_stack(ROWS_PER_GROUP * 3, ops.I64)

    def begin(self, sinks: Buffer | None) -> None:
        """A sink is one more score, whose weight goes nowhere."""
        size, lanes = self._size, self._lanes
        for i in loop(0, self.height):
            head = self._key_head * size.sharing + (self._first + i) // size.queries
            query = (self._first + i) % size.queries
            into = (
                (self._batch * size.queries + query) * size.key_heads * size.sharing + head
            ) * size.value_depth
            for n, index in enumerate((head, query, into)):
                self._places.store(i * 3 + n, Vector.spread(index_value(index), ops.I64, 1))
            sink = Vector.full(-math.inf, ops.F32, lanes) if sinks is None else sinks.spread(head, lanes)
            self._peaks.store(i, sink.picked([0]))
            self._totals.store(i * lanes, exp_of_nonpositive(sink - _finite(sink)).first(1, 0))
            for j in loop(0, size.value_depth, lanes):
                self._y.store(into + j, Vector.full(0, ops.F32, lanes), size.value_depth - j)

    def transpose(self, k: Heads, first_key: Index, keys: Index) -> None:
        """In squares of a vector's size. Keys past the end repeat the last one."""
        lanes, depth = self._lanes, self._size.depth
        for t in loop(0, self._tile.width, lanes):
            for d in loop(0, depth, lanes):
                starts = (
                    k.at(self._batch, self._key_head, first_key + least(t + i, keys - 1))
                    for i in range(lanes)
                )
                square = transposed([k.buffer.load(at + d, lanes, self._rest(depth, d)) for at in starts])
                for i, vector in enumerate(square):
                    self._transposed.store((d + i) * self._tile.width + t, vector)

    def multiply(self, q: Heads, rows: Sequence[Index]) -> None:
        tile, starts = self._tile, [self._query(q, row) for row in rows]
        sums = tile.zeros(len(rows), ops.F32)
        for d in loop(0, self._size.depth, 1, flat(sums)):
            right = [
                self._transposed.load(d * tile.width + n * tile.lanes, tile.lanes)
                for n in range(tile.vectors)
            ]
            add_products(sums, (q.buffer.spread(start + d, tile.lanes) for start in starts), right)
        for n, total in enumerate(flat(sums)):
            self._scores.store(n * tile.lanes, total.now)

    def dot_each(
        self, q: Heads, k: Heads, start: Index, height: Index, first_key: Index, keys: Index
    ) -> None:
        lanes, depth = self._lanes, self._size.depth
        places = [(d, depth - d) for d in range(0, depth, lanes)]
        for i in loop(0, height):
            query = [q.buffer.load(self._query(q, start + i) + d, lanes, count) for d, count in places]
            for t in loop(0, keys):
                at, total = k.at(self._batch, self._key_head, first_key + t), Vector.full(0, ops.F32, lanes)
                for vector, (d, count) in zip(query, places):
                    total = total.plus_product(vector, k.buffer.load(at + d, lanes, count))
                self._scores.store(i * self._tile.width + t, total.folded(operator.add))

    def weigh(self, score: Formula, row: Index, i: Index, first_key: Index, keys: Index) -> None:
        """Turns one row of scores into powers, relative to the largest so far."""
        size, lanes, width, own = self._size, self._lanes, self._tile.width, i * self._tile.width
        head, query = self._places.index(row * 3), self._places.index(row * 3 + 1)
        formula = score.row(
            (self._batch * size.key_heads * size.sharing + head) * size.queries + query, size.keys, width
        )
        before = self._peaks.spread(row, lanes)
        scores = formula.at(first_key, keys, self._scores.load(own, width)).first(keys, -math.inf)
        largest = functools.reduce(Vector.at_least, scores.split(lanes), before).across(Vector.at_least)
        base = _finite(largest)
        powers, fading = (
            exp_of_nonpositive(scores - base.picked([0] * width)),
            exp_of_nonpositive(before - base),
        )
        total = functools.reduce(operator.add, powers.split(lanes))
        self._scores.store(own, powers)
        self._peaks.store(row, largest.picked([0]))
        self._fading.store(i, fading.picked([0]))
        self._totals.store(row * lanes, total.plus_product(self._totals.load(row * lanes, lanes), fading))

    def add_values(
        self, v: Heads, rows: Sequence[Index], only: Index | None, first_key: Index, keys: Index
    ) -> None:
        """For a tile of rows, of which the last may repeat, or for the `only` one."""
        tile, depth = self._value_tile, self._size.value_depth
        owns = [row - rows[0] if only is None else only for row in rows]
        results = [self._places.index(row * 3 + 2) for row in rows]
        for left in loop(0, depth, tile.width):
            columns = [
                (left + j, self._rest(depth, left + j, tile.width)) for j in range(0, tile.width, tile.lanes)
            ]
            sums = [
                [
                    Variable(self._y.load(into + j, tile.lanes, count) * self._fading.spread(own, tile.lanes))
                    for j, count in columns
                ]
                for into, own in zip(results, owns)
            ]
            for t in loop(0, keys, 1, flat(sums)):
                at = v.at(self._batch, self._key_head, first_key + t)
                right = [v.buffer.load(at + j, tile.lanes, count) for j, count in columns]
                weights = (self._scores.spread(own * self._tile.width + t, tile.lanes) for own in owns)
                add_products(sums, weights, right)
            for into, totals in zip(results, sums):
                for (j, count), total in zip(columns, totals):
                    self._y.store(into + j, total.now, count)

    def end(self, zeroes_nan: bool) -> None:
        """Without keys the result is 0. A query that may see none of them gives NaN, unless that is to be 0 too."""
        lanes, depth = self._lanes, self._size.value_depth
        for i in loop(0, least(self.height, self.height * self._size.keys)):
            total, into = (
                self._totals.load(i * lanes, lanes).across(operator.add),
                self._places.index(i * 3 + 2),
            )
            for j in loop(0, depth, lanes):
                result = self._y.load(into + j, lanes, depth - j) / total
                self._y.store(
                    into + j, result.where(total.compare("gt", 0.0), 0.0) if zeroes_nan else result, depth - j
                )

    def _query(self, q: Heads, row: Index) -> Any:
        return q.at(self._batch, self._places.index(row * 3), self._places.index(row * 3 + 1))

    def _rest(self, size: int, start: Index, step: int | None = None) -> Index | None:
        return None if size % (step or self._lanes) == 0 else size - start


def _finite(peak: Vector) -> Vector:
    """Where all scores so far are minus infinity, their powers must be 0."""
    return peak.where(peak.compare("ne", -math.inf), 0.0)
