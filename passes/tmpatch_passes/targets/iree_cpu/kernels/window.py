"""Depthwise convolutions and pools. Vectors run along the channels, and a group computes a piece of one line."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tmpatch import Size, ops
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
    most,
)
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine
from tmpatch_passes.targets.iree_cpu.kernels.product import Axis

PIXELS_PER_GROUP = 512
# So many neighbours share each weight, and hide the latency of each other's sums.
_PIXELS = 8
_LONGEST_RUN = 9


class Image(NamedTuple):
    buffer: Any
    offset: Any
    pixel_stride: Any
    channels: Any
    zero: Any = None
    """The zero point, where it holds codes."""


class Block(NamedTuple):
    """What is computed at once: neighbouring results, and a run of taps along the line."""

    pixels: int
    lanes: int
    is_ragged: bool
    """Whether the channels may end within a vector."""
    taps: int = 1
    stride: int | None = None
    """It is built in for several taps, since their windows then share the pixels that they load."""


def best_block(channels: Size, across: Axis) -> Block:
    lanes = machine().lanes_for(channels)
    block = Block(1 if across.count in (1, 2) else _PIXELS, lanes, channels % lanes != 0)
    overlaps = isinstance(across.kernel, int) and across.stride < across.kernel <= _LONGEST_RUN
    return (
        block._replace(taps=across.kernel, stride=across.stride)
        if overlaps and across.dilation == 1
        else block
    )


def window(
    group: Int,
    y: Buffer,
    finish: Formula,
    x: Image,
    w: Buffer | None,
    down: Axis,
    across: Axis,
    *,
    kind: str,
    block: Block,
) -> None:
    """`kind` is `sum` or `max`. The weights are [taps, channels], and taps outside the image are passed over."""
    lanes, neutral, stride = block.lanes, -math.inf if kind == "max" else 0.0, block.stride or across.stride
    spilt, pieces = Buffer.on_stack(block.pixels * lanes, ops.F32), ceil_div(across.count, PIXELS_PER_GROUP)
    line, first = group // pieces, group % pieces * PIXELS_PER_GROUP
    stop, top = least(first + PIXELS_PER_GROUP, across.count), line % down.count * down.stride - down.before
    origin = x.offset + (line // down.count * down.size + top) * across.size * x.pixel_stride
    zero = None if x.zero is None else x.zero.spread(0, lanes).to(ops.F32)

    def read(at: Index, column: Index, count: Index | None, is_inside: bool) -> Vector:
        nearest = column if is_inside else most(least(column, across.size - 1), 0)
        pixel: Vector = x.buffer.load(at + nearest * x.pixel_stride, lanes, count).to(ops.F32)
        pixel = pixel if zero is None else pixel - zero
        return pixel if is_inside else pixel.unless(holds(column, "below", across.size), neutral)

    def add_run(
        totals: list[Variable], dy: Index, dx: Index, left: Index, channel: Index, is_inside: bool
    ) -> None:
        at, count = origin + dy * down.dilation * across.size * x.pixel_stride + channel, rest(channel)
        places = ((dy * across.kernel + dx + tap) * x.channels + channel for tap in range(block.taps))
        weights = [w.load(place, lanes, count).to(ops.F32) if w else None for place in places]
        step = block.stride or 1
        for n in range((block.pixels - 1) * step + block.taps):
            pixel = read(
                at, left + dx * across.dilation + (n if block.stride else stride * n), count, is_inside
            )
            for i, total in enumerate(totals):
                if 0 <= (tap := n - i * step) < block.taps:
                    total.now = _combined(kind, total.now, pixel, weights[tap])

    def rest(channel: Index) -> Index | None:
        return x.channels - channel if block.is_ragged else None

    for start in loop(first, stop, block.pixels):
        left = start * stride - across.before
        reach = stride * (block.pixels - 1) + (across.kernel - 1) * across.dilation
        for channel in loop(0, x.channels, lanes):
            totals = [Variable(Vector.full(neutral, ops.F32, lanes)) for _ in range(block.pixels)]
            for is_inside in branches(holds(left, "below", most(across.size - reach, 0)), totals):
                for dy in loop(*taps_inside(down, top), 1, totals):
                    for dx in [0] if block.stride else loop(0, across.kernel, 1, totals):
                        add_run(totals, dy, dx, left, channel, is_inside)
            for n, total in enumerate(totals):
                spilt.store(n * lanes, total.now)
            for i in loop(0, least(stop - start, block.pixels)):
                pixel, sums = line * across.count + start + i, spilt.load(i * lanes, lanes)
                result = finish.row(pixel, x.channels, lanes).at(channel, rest(channel), sums)
                y.store(pixel * x.channels + channel, result, rest(channel))


def _combined(kind: str, total: Vector, pixel: Vector, weight: Vector | None) -> Vector:
    if weight is not None:
        return total.plus_product(pixel, weight)
    return total.larger(pixel) if kind == "max" else total + pixel


def taps_inside(axis: Axis, start: Index) -> tuple[Index, Index]:
    """The first tap of a window from `start` that is in the image, and the one after the last."""
    first = ceil_div(most(0 - start, 0), axis.dilation)
    return first, least(ceil_div(most(axis.size - start, 0), axis.dilation), axis.kernel)
