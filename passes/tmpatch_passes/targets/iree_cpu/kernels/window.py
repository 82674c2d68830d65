"""Depthwise convolutions and pools. Vectors run along the channels, and a group computes a piece of one line."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tmpatch import ops
from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula
from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Index,
    Int,
    Variable,
    Vector,
    ceil_div,
    choose,
    holds,
    least,
    loop,
    most,
)
from tmpatch_passes.targets.iree_cpu.kernels.product import Axis

# So many neighbours share each weight, and hide the latency of each other's sums.
_PIXELS = 8
PIXELS_PER_GROUP = 512


class Image(NamedTuple):
    buffer: Any
    offset: Any
    pixel_stride: Any
    channels: Any
    zero: Any = None
    """The zero point, where it holds codes."""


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
    lanes: int,
) -> None:
    """`kind` is `sum` or `max`. The weights are [taps, channels], and taps outside the image are passed over."""
    spilt = Buffer.on_stack(_PIXELS * lanes, ops.F32)
    pieces = ceil_div(across.count, PIXELS_PER_GROUP)
    line, first = group // pieces, group % pieces * PIXELS_PER_GROUP
    stop, top = least(first + PIXELS_PER_GROUP, across.count), line % down.count * down.stride - down.before
    origin = x.offset + (line // down.count * down.size + top) * across.size * x.pixel_stride
    zero = None if x.zero is None else x.zero.spread(0, lanes).to(ops.F32)
    rows = _taps_inside(down, top)

    def combine(pixels: int, start: Index, channel: Index) -> None:
        totals = [
            Variable(Vector.full(-math.inf if kind == "max" else 0, ops.F32, lanes)) for _ in range(pixels)
        ]
        left, count = start * across.stride - across.before, x.channels - channel
        for dy in loop(*rows, 1, totals):
            first_tap, last_tap = _taps_inside(across, left) if pixels == 1 else (0, across.kernel)
            for dx in loop(first_tap, last_tap, 1, totals):
                at = (
                    origin
                    + (dy * down.dilation * across.size + left + dx * across.dilation) * x.pixel_stride
                    + channel
                )
                weight = w and w.load((dy * across.kernel + dx) * x.channels + channel, lanes, count).to(
                    ops.F32
                )
                for i, total in enumerate(totals):
                    seen = x.buffer.load(at + across.stride * x.pixel_stride * i, lanes, count).to(ops.F32)
                    seen = seen if zero is None else seen - zero
                    if weight:
                        total.now = total.now.plus_product(seen, weight)
                    else:
                        total.now = total.now.maximum(seen) if kind == "max" else total.now + seen
        for i, total in enumerate(totals):
            spilt.store(i * lanes, total.now)
        for i in loop(0, pixels):  # type: ignore[assignment]
            pixel = line * across.count + start + i
            result = finish.row(pixel, x.channels, lanes).at(channel, count, spilt.load(i * lanes, lanes))
            y.store(pixel * x.channels + channel, result, count)

    # The pixels whose windows are wholly inside go in blocks, of which the last may overlap the one before.
    reach = (across.kernel - 1) * across.dilation
    inner_first = least(most(ceil_div(across.before, across.stride), first), stop)
    inner_stop = least(ceil_div(most(across.size + across.before - reach, 0), across.stride), stop)
    inner_stop = choose(holds(inner_stop - inner_first, "ge", _PIXELS), inner_stop, inner_first)
    for start in loop(inner_first, inner_stop, _PIXELS):
        for channel in loop(0, x.channels, lanes):
            combine(_PIXELS, least(start, inner_stop - _PIXELS), channel)
    for i in loop(first, stop - (inner_stop - inner_first)):
        for channel in loop(0, x.channels, lanes):
            combine(1, choose(holds(i, "lt", inner_first), i, i + inner_stop - inner_first), channel)


def _taps_inside(axis: Axis, start: Index) -> tuple[Index, Index]:
    """The first tap of a window from `start` that is in the image, and the one after the last."""
    first = ceil_div(most(0 - start, 0), axis.dilation)
    return first, least(ceil_div(most(axis.size - start, 0), axis.dilation), axis.kernel)
