"""Pools and Resize."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tmpatch import Tensor, Unsupported, ops
from tmpatch_passes.lib.windows import Slide, counts
from tmpatch_passes.targets.tosa.integer import dialect
from tmpatch_passes.targets.tosa.integer.dialect import LOWEST, tosa
from tmpatch_passes.targets.tosa.integer.products import convolution, fitted
from tmpatch_passes.targets.tosa.integer.values import Constant, Fixed, Real, product, sizes

_MOST_PARTS, _MOST_SHRINKING = 1 << 11, 16
_ROUNDING_OF_POSITIONS = 2.0**-21


def max_pool(codes: Tensor, window: Sequence[Slide]) -> Tensor:
    if codes.dtype is not ops.I8:
        raise Unsupported("its operand is not quantised")
    if len(window) == 2 and all(
        s.dilation == 1 and ops.maximum(s.before, s.after) < s.kernel for s in window
    ):
        x, placing = fitted(ops.moveaxis(codes, 1, -1), window)
        shape, kernel = (x.shape[0], *counts(window), x.shape[3]), [slide.kernel for slide in window]
        y = tosa("max_pool2d", x, shape=shape, dtype=ops.I8, kernel=kernel, **placing)
        return ops.moveaxis(y, -1, 1)
    codes = ops.pad(codes, [(slide.before, slide.after + slide.stride) for slide in window], LOWEST)
    for axis, slide in enumerate(window, 2):
        taps = dialect.reduce("max", ops.take(codes, slide.taps(), axis), [axis + 1])
        codes = ops.squeeze(taps, [axis + 1])
    return codes


def average_pool(x: Real, window: Sequence[Slide], counts_padding: bool) -> Real:
    """A convolution with ones. TOSA's own pool rounds to its operand's steps, and the result's may be finer."""
    channels = sizes(x.linear()[0])[1]
    kernel: list[Any] = [slide.kernel for slide in window]
    sums = convolution(x, Constant(np.ones([channels, 1, *kernel], np.int64)), None, window, channels)
    count = functools.reduce(np.multiply.outer, [_count(slide, counts_padding) for slide in window])
    return product(sums, Constant(np.asarray(1 / (count if np.ptp(count) else count.flat[0]))))


def _count(slide: Any, counts_padding: bool) -> np.ndarray:
    places = np.arange(slide.count)[:, None] * slide.stride + np.arange(slide.kernel) * slide.dilation
    start, end = (0, slide.after) if counts_padding else (slide.before, 0)
    return np.maximum(((places >= start) & (places < slide.before + slide.size + end)).sum(1), 1)


class Stepping(NamedTuple):
    """Element i of the result is at (i · step + offset) / parts in the operand."""

    parts: int
    step: int
    offset: int


def stepping_for(positions: np.ndarray, length: int, *, nearest: bool) -> Stepping | None:
    """The one that reads these positions of an axis of this length, if TOSA has one."""
    count = len(positions)
    ratios = [Fraction(count, length), *([Fraction(count - 1, length - 1)] if min(count, length) > 1 else [])]
    for ratio, times in ((ratio, times) for ratio in ratios for times in (1, 2, 4)):
        parts, step = ratio.numerator * times, ratio.denominator * times
        if parts > _MOST_PARTS or step >= _MOST_SHRINKING * parts:
            continue
        for offset in sorted(range(-parts, max(step, parts)), key=abs):
            places = np.arange(count) * step + offset
            found = (2 * places + parts) // (2 * parts) if nearest else places / parts
            is_inside = (
                places[-1] < length * parts and _border(length, count, parts, step, offset) >= -16 * parts
            )
            if (
                is_inside
                and np.abs(found.clip(0, length - 1) - positions).max() <= _ROUNDING_OF_POSITIONS * length
            ):
                return Stepping(parts, step, offset)
    return None


def _border(length: int, count: int, parts: int, step: int, offset: int) -> int:
    return (count - 1) * step + offset - (length - 1) * parts


def resize(codes: Tensor, lengths: Sequence[int], steppings: Sequence[Stepping], *, nearest: bool) -> Tensor:
    """Of a batch of images. A bilinear one gives int32 sums, whose weights add up to the product of the parts."""
    batch, channels, *old = sizes(codes)
    y = tosa(
        "resize",
        ops.moveaxis(codes, 1, -1),
        [number for each in steppings for number in each[:2]],
        [each.offset for each in steppings],
        [_border(length, count, *each) for length, count, each in zip(old, lengths, steppings)],
        shape=(batch, *lengths, channels),
        dtype=ops.I8 if nearest else ops.I32,
        mode=f"#tosa.resize_mode<{'NEAREST_NEIGHBOR' if nearest else 'BILINEAR'}>",
    )
    return ops.moveaxis(y, -1, 1)


def bilinear(x: Real, lengths: Sequence[int], steppings: Sequence[Stepping]) -> Fixed:
    codes, grid = x.linear()
    weight = math.prod(each.parts for each in steppings)
    sums = resize(codes, lengths, steppings, nearest=False)
    return Fixed(sums, grid.scale / weight, grid.reach * weight, zero=grid.zero * weight)


def truncated(x: Fixed) -> Fixed:
    """What rounds to the whole part of `x`, which is all that a Resize of integers keeps."""
    x = x.wide()
    doubled, almost_half = dialect.add(x.steps, x.steps), round(1 / x.scale) - 1
    nudge = dialect.minimum(dialect.maximum(doubled, -almost_half), almost_half)
    return Fixed(dialect.sub(doubled, nudge), x.scale / 2, x.most * 2)
