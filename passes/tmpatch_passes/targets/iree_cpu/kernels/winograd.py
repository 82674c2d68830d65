"""3 by 3 convolutions with a quarter of the multiplications: Winograd's F(4, 3), down and across.

A patch of 6 by 6 pixels gives 4 by 4 results. The transforms mix all its pixels, so an infinity or a huge value would
spoil results whose windows do not hold it. Such a patch is summed directly instead.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tmpatch import Size, ops
from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Index,
    Int,
    Variable,
    Vector,
    both,
    ceil_div,
    choose,
    holds,
    least,
    loop,
    most,
    when,
)
from tmpatch_passes.targets.iree_cpu.kernels.product import Window
from tmpatch_passes.targets.iree_cpu.kernels.tiles import Sums, Tile, add_products, flat, spill_rows
from tmpatch_passes.targets.iree_cpu.kernels.window import Image

TAPS, RESULTS, PIXELS = 3, 4, 6
TERMS = PIXELS * PIXELS
# The polynomials are evaluated at 0, at plus and minus these, and at infinity. 1 and 2 would round thrice as much.
_A, _B = 0.625, 1.5
# How much larger one window of a patch may be than another.
_MOST_CONTRAST = 1024.0
_MOST_GROUPS, _MOST_TILES = 16, 4


def weight_transform() -> np.ndarray:
    """[terms, taps]"""
    points = [0, _A, -_A, _B, -_B]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    along = np.array([*rows, [0, 0, 1]])
    return np.kron(along, along)


def _input_transform(d: Sequence[Vector]) -> list[Vector]:
    ends = [
        d[i + 4].plus_product(d[i + 2], -(_A**2 + _B**2)).plus_product(d[i], (_A * _B) ** 2) for i in (0, 1)
    ]
    middle = []
    for point, other in ((_A, _B), (_B, _A)):
        even, odd = d[4].plus_product(d[2], -(other**2)), d[3].plus_product(d[1], -(other**2))
        middle += [even.plus_product(odd, point), even.plus_product(odd, -point)]
    return [ends[0], *middle, ends[1]]


def _output_transform(m: Sequence[Vector]) -> list[Vector]:
    evens, odds = (m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])
    return [
        m[0] + evens[0] + evens[1],
        (odds[0] * _A).plus_product(odds[1], _B),
        (evens[0] * _A**2).plus_product(evens[1], _B**2),
        m[5].plus_product(odds[0], _A**3).plus_product(odds[1], _B**3),
    ]


class Plan(NamedTuple):
    """The patches go in chunks. Each group takes some chunks, and has a part of the scratch space for them."""

    patches: Any
    per_chunk: Any
    groups: Any
    filters: Any
    room: Any
    """For the channels of one term, in whole vectors."""

    def scratch(self, tile: Tile) -> Any:
        return self.per_chunk * TERMS * (self.room + tile.width)


def plan(batch: Size, window: Window, channels: int, filters: int, tile: Tile) -> Plan:
    """A longer chunk reads large weights less often, and a shorter one stays in the cache."""
    patches = batch * ceil_div(window.down.count, RESULTS) * ceil_div(window.across.count, RESULTS)
    per_chunk = tile.rows * ops.clip(channels * filters // 8192, 2, _MOST_TILES)
    groups = ops.minimum(ceil_div(patches, per_chunk), _MOST_GROUPS)
    return Plan(patches, per_chunk, groups, filters, ceil_div(channels, tile.lanes) * tile.lanes)


def winograd(
    group: Int,
    y: Buffer,
    scratch: Buffer,
    finish: Formula,
    size: Plan,
    x: Image,
    window: Window,
    terms: Buffer,
    taps: Buffer,
    *,
    tile: Tile,
) -> None:
    """Both forms of the weights are [panel, term or tap, channel, filter]."""
    work = _Work(scratch, group * size.scratch(tile), size, x, window, tile)
    chunks = ceil_div(size.patches, size.per_chunk)
    for chunk in loop(group * chunks // size.groups, (group + 1) * chunks // size.groups):
        first = chunk * size.per_chunk
        count = least(size.patches - first, size.per_chunk)
        for i in loop(0, count):
            work.transform_pixels(i, _patch(first + i, window))
        for panel in loop(0, ceil_div(size.filters, tile.width)):
            for term in loop(0, TERMS):
                work.multiply(terms, panel, term, count)
            for i in loop(0, count):
                patch = _patch(first + i, window)
                is_sound = work.transform_sums(i) & work.is_even.load(i, 1)
                with when((is_sound ^ True).scalar()):
                    work.sum_directly(taps, panel, i, patch)
                work.finish(y, finish, panel, i, patch)


class _Patch(NamedTuple):
    """The last along an axis is moved back over the one before, so that all its windows are the image's."""

    image: Index
    top: Index
    left: Index
    first_row: Index
    first_column: Index
    """Of the results that are its own."""


def _patch(number: Index, window: Window) -> _Patch:
    down, across = (ceil_div(axis.count, RESULTS) for axis in window[:2])
    row, column = number // across % down * RESULTS, number % across * RESULTS
    top, left = (most(least(at, axis.count - RESULTS), 0) for at, axis in zip((row, column), window[:2]))
    return _Patch(number // across // down, top, left, row - top, column - left)


class _Work:
    """The scratch space has each patch's transformed pixels, and then its sums for one panel of filters."""

    def __init__(
        self, scratch: Buffer, start: Index, size: Plan, x: Image, window: Window, tile: Tile
    ) -> None:
        self._scratch, self._start, self._size, self._x, self._window = scratch, start, size, x, window
        self._tile, self._lanes = tile, tile.lanes
        self._magnitudes = Buffer.on_stack(PIXELS * 2 * tile.lanes, ops.F32)
        self.is_even = Buffer.on_stack(_MOST_TILES * tile.rows, ops.BOOL)

    def transform_pixels(self, i: Index, patch: _Patch) -> None:
        lanes, room, channels = self._lanes, self._size.room, self._x.channels
        for row in loop(0, PIXELS):
            pixels = [self._pixel(patch, row, column) for column in range(PIXELS)]
            halves = [Variable(Vector.full(0, ops.F32, lanes)) for _ in range(2)]
            for c in loop(0, channels, lanes, halves):
                d = [buffer.load(at + c, lanes, channels - c) for buffer, at in pixels]
                for half, part in zip(halves, (d[:TAPS], d[TAPS:])):
                    half.now = half.now + functools.reduce(operator.add, map(abs, part))
                self._store(self._term(i, row * PIXELS) + c, room, _input_transform(d))
            for n, half in enumerate(halves):
                self._magnitudes.store((row * 2 + n) * lanes, half.now)
        for j in loop(0, PIXELS * room, lanes):
            at = self._term(i, 0) + j
            self._store(at, PIXELS * room, _input_transform(self._load(at, PIXELS * room)))
        self.is_even.store(i, self._are_windows_alike())

    def multiply(self, terms: Buffer, panel: Index, term: Index, count: Index) -> None:
        def sums_of(rows: Sequence[Index]) -> Sums:
            sums = self._tile.zeros(len(rows), ops.F32)
            self._add(sums, [(self._scratch, self._term(i, term)) for i in rows], terms, panel * TERMS + term)
            return sums

        for start in loop(0, count, self._tile.rows):
            place = functools.partial(lambda start, i: self._sum(start + i, term), start)
            spill_rows(
                start, least(count - start, self._tile.rows), self._tile, sums_of, self._scratch, place
            )

    def transform_sums(self, i: Index) -> Vector:
        """In place, so a row of results is still six terms long. Returns whether all are finite."""
        width, total = self._tile.width, Variable(Vector.full(0, ops.F32, self._lanes))
        for j in loop(0, PIXELS * width, self._lanes):
            at = self._sum(i, 0) + j
            self._store(at, PIXELS * width, _output_transform(self._load(at, PIXELS * width)))
        for row in loop(0, RESULTS, 1, [total]):
            for j in loop(0, width, self._lanes, [total]):
                at = self._sum(i, row * PIXELS) + j
                results = _output_transform(self._load(at, width))
                self._store(at, width, results)
                total.now = total.now + functools.reduce(operator.add, results)
        return abs(total.now.folded(operator.add)).compare("lt", math.inf)

    def sum_directly(self, taps: Buffer, panel: Index, i: Index, patch: _Patch) -> None:
        for row in loop(0, RESULTS):
            sums = self._tile.zeros(RESULTS, ops.F32)
            for tap in loop(0, TAPS * TAPS, 1, flat(sums)):
                pixels = [self._pixel(patch, row + tap // TAPS, tap % TAPS + n) for n in range(RESULTS)]
                self._add(sums, pixels, taps, panel * (TAPS * TAPS) + tap)
            self._store(self._sum(i, row * PIXELS), self._lanes, [each.now for each in flat(sums)])

    def finish(self, y: Buffer, formula: Formula, panel: Index, i: Index, patch: _Patch) -> None:
        (down, across, _), filters, width = self._window, self._size.filters, self._tile.width
        left = panel * width
        for r in loop(patch.first_row, least(down.count, RESULTS)):
            for c in loop(patch.first_column, least(across.count, RESULTS)):
                pixel = (patch.image * down.count + patch.top + r) * across.count + patch.left + c
                sums = self._scratch.load(self._sum(i, r * PIXELS + c), width)
                result = formula.row(pixel, filters, width).at(left, filters - left, sums)
                y.store(pixel * filters + left, result, filters - left)

    def _are_windows_alike(self) -> Vector:
        """The patch's quarters are the windows of its corners."""
        quarters = [
            functools.reduce(
                operator.add,
                (
                    self._magnitudes.load((row * 2 + n) * self._lanes, self._lanes)
                    for row in range(top, top + TAPS)
                ),
            ).folded(operator.add)
            for top in (0, TAPS)
            for n in (0, 1)
        ]
        largest, smallest = (functools.reduce(pick, quarters) for pick in (Vector.at_least, Vector.at_most))
        return largest.compare("le", smallest * _MOST_CONTRAST)

    def _add(self, sums: Sums, lefts: Sequence[tuple[Buffer, Index]], weights: Buffer, matrix: Index) -> None:
        tile, channels = self._tile, self._x.channels
        for k in loop(0, channels, 1, flat(sums)):
            at = (matrix * channels + k) * tile.width
            right = [weights.load(at + n * tile.lanes, tile.lanes).to(ops.F32) for n in range(tile.vectors)]
            add_products(sums, (buffer.spread(start + k, tile.lanes) for buffer, start in lefts), right)

    def _pixel(self, patch: _Patch, row: Index, column: Index) -> tuple[Buffer, Index]:
        x, (down, across, padding) = self._x, self._window
        row, column = patch.top + row - down.before, patch.left + column - across.before
        is_inside = both(holds(row, "below", down.size), holds(column, "below", across.size))
        at = x.offset + ((patch.image * down.size + row) * across.size + column) * x.pixel_stride
        return x.buffer.unless(is_inside, padding), choose(is_inside, at, 0)

    def _term(self, i: Index, term: Index) -> Any:
        return self._start + (i * TERMS + term) * self._size.room

    def _sum(self, i: Index, term: Index) -> Any:
        return self._term(self._size.per_chunk, 0) + (i * TERMS + term) * self._tile.width

    def _load(self, at: Index, stride: Index) -> list[Vector]:
        return [self._scratch.load(at + stride * n, self._lanes) for n in range(PIXELS)]

    def _store(self, at: Index, stride: Index, vectors: Sequence[Vector]) -> None:
        for n, vector in enumerate(vectors):
            self._scratch.store(at + stride * n, vector)
