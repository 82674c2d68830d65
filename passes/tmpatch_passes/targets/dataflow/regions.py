"""Pools over boxes, without a loop over the pixels of the largest."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from tmpatch import NotApplicable, Tensor, ops
from tmpatch_passes.lib import regions
from tmpatch_passes.targets.dataflow.target import dataflow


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
