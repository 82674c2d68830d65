"""Matrix products and convolutions, of floats or of bytes. A convolution reads its windows in place."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tmpatch import ops
from tmpatch_passes.targets.iree_cpu.kernels.dots import in_every_lane, per_lane, plus_dots
from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Index,
    Int,
    both,
    ceil_div,
    choose,
    holds,
    loop,
    most,
)
from tmpatch_passes.targets.iree_cpu.kernels.tiles import Matrices, Sums, Tile, add_products, by_tiles, flat


class Left(NamedTuple):
    """For a convolution, each row is a pixel."""

    buffer: Any
    offset: Any
    batch_stride: Any
    row_stride: Any
    step: Any
    depth: Any


class Right(NamedTuple):
    """Bytes have rows interleaved, so that a lane holds some of one column."""

    buffer: Any
    offset: Any = None
    """None if it is packed: each panel's rows follow one another, and are whole."""
    batch_stride: Any = None
    row_stride: Any = None


class Axis(NamedTuple):
    """How a window slides along one axis of an image."""

    size: Any
    count: Any
    kernel: Any
    stride: Any
    dilation: Any
    before: Any


class Window(NamedTuple):
    down: Axis
    across: Axis
    padding: Any
    """What lies outside the image, for one row of the window."""


def product(
    group: Int,
    y: Buffer,
    finish: Formula,
    size: Matrices,
    x: Left,
    w: Right,
    window: Window | None,
    *,
    tile: Tile,
) -> None:
    """The left operand is uint8 only where the CPU's dot product of it and the right one cannot saturate."""
    is_bytes = not x.buffer.dtype.is_float
    dtype, unit = ops.I32 if is_bytes else ops.F32, per_lane(x.buffer.dtype)
    taps = 1 if window is None else window.down.kernel * window.across.kernel

    def multiply(batch: Index, panel: Index, rows: Sequence[Index]) -> Sums:
        sums, start = tile.zeros(len(rows), dtype), x.offset + batch * x.batch_stride
        if w.offset is None:
            panels = ceil_div(size.columns, tile.width)
            weights, stride = (batch * panels + panel) * taps * x.depth * tile.width, tile.width
            counts = [None] * tile.vectors
        else:
            weights, stride = w.offset + batch * w.batch_stride + panel * tile.width * unit, w.row_stride
            rest = size.columns - panel * tile.width
            counts = [(rest - n * tile.lanes) * unit for n in range(tile.vectors)]

        def add_run(sources: Sequence[tuple[Buffer, Index]], first: Index, length: Index) -> None:
            for k in loop(0, length, unit, flat(sums)):
                at = weights + (first + k) * stride
                right = [
                    w.buffer.load(at + n * tile.lanes * unit, tile.lanes * unit, counts[n])
                    for n in range(tile.vectors)
                ]
                if is_bytes:
                    right = [each.to(ops.I16) for each in right] if x.buffer.dtype is ops.I16 else right
                    for (buffer, row), totals in zip(sources, sums):
                        left = in_every_lane(buffer, row + k, tile.lanes)
                        for total, vector in zip(totals, right):
                            total.now = plus_dots(total.now, left, vector, are_small=True)
                else:
                    lefts = (buffer.spread(row + k * x.step, tile.lanes) for buffer, row in sources)
                    add_products(sums, lefts, [vector.to(dtype) for vector in right])

        if window is None:
            add_run([(x.buffer, start + row * x.row_stride) for row in rows], 0, x.depth)
            return sums
        corners = _corners(rows, window)
        adjacent = _adjacent_taps(x, window.across, [left for _, left, _ in corners])
        for dy in loop(0, window.down.kernel, 1, flat(sums)):
            for dx in loop(0, window.across.kernel, adjacent, flat(sums)):
                pixels = [_pixel(x, start, window, corner, dy, dx) for corner in corners]
                add_run(pixels, (dy * window.across.kernel + dx) * x.depth, adjacent * x.depth)
        return sums

    by_tiles(group, y, finish, size, tile, dtype, multiply)


def _corners(rows: Sequence[Index], window: Window) -> list[tuple[Index, Index, Index]]:
    """Where the window of each pixel of the result begins: its row, its column, and its place among all pixels.

    A pixel is the one before it or the next, so only the first needs divisions.
    """
    (down, across, _), corners = window, []
    line, column = rows[0] // across.count, rows[0] % across.count
    image, line = line // down.count, line % down.count
    for row, previous in zip(rows, [None, *rows]):
        if previous is not None:
            line, column = _carried(line, column + row - previous, across.count)
            image, line = _carried(image, line, down.count)
        top, left = line * down.stride - down.before, column * across.stride - across.before
        corners.append((top, left, (image * down.size + top) * across.size + left))
    return corners


def _carried(high: Index, low: Index, base: Index) -> tuple[Index, Index]:
    is_over = holds(low, "eq", base)
    return choose(is_over, high + 1, high), choose(is_over, 0, low)


def _adjacent_taps(x: Left, across: Axis, lefts: Sequence[Index]) -> Int:
    """Away from the edges, a row of the window is one run in memory. That matters where channels are few."""
    is_dense = both(holds(across.dilation, "eq", 1), holds(x.row_stride, "eq", x.depth))
    inside = (holds(left, "below", most(across.size - across.kernel + 1, 0)) for left in lefts)
    return choose(functools.reduce(both, inside, is_dense), across.kernel, 1)


def _pixel(
    x: Left, start: Index, window: Window, corner: Sequence[Index], dy: Index, dx: Index
) -> tuple[Buffer, Index]:
    down, across, padding = window
    top, left, place = corner
    dy, dx = dy * down.dilation, dx * across.dilation
    is_inside = both(holds(top + dy, "below", down.size), holds(left + dx, "below", across.size))
    at = start + place * x.row_stride + (dy * across.size + dx) * x.row_stride
    return x.buffer.unless(is_inside, padding), choose(is_inside, at, 0)
