"""The gradient of a max pool. Windows overlap, so a group takes a whole image, in one vector of channels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tmpatch import ops
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Index,
    Int,
    Variable,
    Vector,
    ceil_div,
    index_value,
    loop,
)
from tmpatch_passes.targets.iree_cpu.kernels.product import Axis
from tmpatch_passes.targets.iree_cpu.kernels.window import taps_inside


def unpooling(
    group: Int, y: Buffer, g: Buffer, x: Buffer, channels: Int, down: Axis, across: Axis, *, lanes: int
) -> None:
    """As in PyTorch, the first of a window's largest elements takes its gradient, or else the last NaN."""
    strips = ceil_div(channels, lanes)
    image, channel = group // strips, group % strips * lanes
    count, zeros = channels - channel, Vector.full(0, ops.F32, lanes)
    origin = image * down.size * across.size * channels + channel
    for pixel in loop(0, down.size * across.size):
        y.store(origin + pixel * channels, zeros, count)

    def taps(top: Index, left: Index, carried: Sequence[Variable] = ()) -> Iterator[tuple[Index, Vector]]:
        """The address and the number of each."""
        for dy in loop(*taps_inside(down, top), 1, carried):
            for dx in loop(*taps_inside(across, left), 1, carried):
                pixel = (top + dy * down.dilation) * across.size + left + dx * across.dilation
                number = Vector.spread(index_value(dy * across.kernel + dx), ops.I32, lanes)
                yield origin + pixel * channels, number

    for row in loop(0, down.count):
        for column in loop(0, across.count):
            corner = row * down.stride - down.before, column * across.stride - across.before
            largest = Variable(Vector.full(-math.inf, ops.F32, lanes))
            winner = Variable(Vector.full(-1, ops.I32, lanes))
            for at, number in taps(*corner, [largest, winner]):
                value = x.load(at, lanes, count)
                wins = (
                    value.compare("gt", largest.now)
                    | value.compare("ne", value)
                    | winner.now.compare("lt", 0)
                )
                largest.now, winner.now = value.where(wins, largest.now), number.where(wins, winner.now)
            place = (image * down.count + row) * across.count + column
            share = g.load(place * channels + channel, lanes, count)
            for at, number in taps(*corner):
                y.store(
                    at, y.load(at, lanes, count) + share.where(number.compare("eq", winner.now), 0), count
                )
