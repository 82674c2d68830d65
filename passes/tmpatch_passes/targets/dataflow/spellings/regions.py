"""Pools over boxes, without a loop over the pixels of the largest."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from tmpatch import NotApplicable, Size, Tensor, ops
from tmpatch_passes.lib import regions
from tmpatch_passes.targets.dataflow.target import dataflow

# Samples are more than half a pixel apart, so no more than these are within one pixel of any.
_NEAR_SAMPLES = 7


@dataflow.spells(regions.bin_maxima)
def bin_maxima(x: Tensor, image: Tensor, starts: Sequence[Tensor], extents: Sequence[Tensor]) -> Tensor:
    """A table has the maxima of all windows whose sides are powers of two. Four of those cover any bin."""
    sizes = [size for size in x.shape[2:] if isinstance(size, int) and size]
    if len(sizes) != 2:
        raise NotApplicable
    places = []
    for axis, size, start, extent in zip((2, 3), sizes, starts, extents):
        tables, first, side = [x], start, ops.full(extent.shape, 1, extent.dtype)
        for half in (1 << bit for bit in range(size.bit_length() - 1)):
            later = ops.take(tables[-1], ops.minimum(ops.arange(size) + half, size - 1), axis)
            tables.append(ops.maximum(tables[-1], later))
            fits = extent >= 2 * half
            first, side = ops.where(fits, first + size, first), ops.where(fits, 2 * half, side)
        x = ops.concat(tables, axis)
        places.append((first, first + extent - side))
    return functools.reduce(
        ops.maximum, itertools.starmap(regions.reader(x, image), itertools.product(*places))
    )


@dataflow.spells(regions.bin_sums)
def bin_sums(
    x: Tensor, image: Tensor, axes: Sequence[tuple[Tensor, Tensor, Tensor]], _by_samples: Callable[[], Tensor]
) -> Tensor:
    """Two products of matrices, with the weight that each row and each column has in each bin."""
    if all(count.is_constant for *_, count in axes) or not x.is_static or 0 in (*x.shape, *image.shape):
        raise NotApplicable
    # In a product, an infinity would reach every box. So the places of those are summed as channels of their own.
    x = x.widen()
    is_above, is_below = ~(x < math.inf), ~(x > -math.inf)
    x = ops.concat([ops.where(is_above | is_below, 0.0, x), is_above.to(x.dtype), is_below.to(x.dtype)], 1)
    batch, channels, height, width = x.shape
    rows, columns = (_weights(size, *axis) for size, axis in zip((height, width), axes))
    is_own = ops.equal(ops.clip(image, 0, batch - 1)[:, None], ops.arange(batch))
    rows = ops.where(is_own[:, None, :, None], rows[:, :, None], 0.0).reshape(
        [*rows.shape[:2], batch * height]
    )
    lines = rows @ x.transpose([0, 2, 3, 1]).reshape([batch * height, width * channels])
    sums = columns[:, None] @ lines.reshape([*rows.shape[:2], width, channels])
    finite, above, below = (ops.narrow(sums, 3, part * (channels // 3), channels // 3) for part in range(3))
    finite = ops.where(above > 0, math.inf, finite)
    return ops.where(below > 0, finite - math.inf, finite)


def _weights(size: Size, starts: Tensor, length: Tensor, count: Tensor) -> Tensor:
    """As [box, bin, pixel]."""
    starts = starts.reshape([starts.shape[0], ops.product(starts.shape[1:]), 1, 1])
    length, count, pixel = length[..., None], count[..., None], ops.arange(size, starts.dtype)[:, None]
    first = ops.floor((pixel - 1 - starts) * count / length - 0.5)
    near = ops.where((count > 1) & (first > 0), first, 0.0) + ops.arange(_NEAR_SAMPLES, starts.dtype)
    at = starts + (near + 0.5) * length / count
    weights = ops.maximum(1 - abs(ops.clip(at, 0.0, size - 1) - pixel), 0.0)
    return ops.where((near < count) & (at >= -1) & (at <= size), weights, 0.0).sum(-1)
