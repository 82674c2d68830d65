"""Ops that read a tensor at computed indices."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe


@recipe("Gather")
def gather(d: Draw) -> None:
    shape = d.sometimes_large(d.shape(1, 4, empty=False))
    axis = d.maybe(d.axis(len(shape)), 0.8)
    d.node(d.awkward(shape, d.dtype()), d.indices(d.shape(0, 2), shape[axis or 0], d.dtype(1)), axis=axis)


@recipe("GatherElements")
def gather_elements(d: Draw) -> None:
    shape = d.shape(1, 4, empty=False)
    axis = d.maybe(d.axis(len(shape)), 0.8)
    taken = [d.pick(n, n, d.integer(1, n)) for n in shape]
    taken[axis or 0] = d.integer(1, 5)
    d.node(d.awkward(shape, d.dtype()), d.indices(taken, shape[axis or 0], d.dtype(1)), axis=axis)


@recipe("GatherND")
def gather_nd(d: Draw) -> None:
    shape = d.shape(1, 4, empty=False)
    batch = d.pick(0, d.integer(0, len(shape) - 1)) if d.has("batch_dims") else 0
    outer = shape[:batch] + d.shape(0, 2, empty=False)
    sizes = shape[batch : d.integer(batch + 1, len(shape))]
    indices = np.stack([d.indices(outer, size, d.dtype(1)) for size in sizes], -1)
    # The last dim of the indices decides the result's rank.
    d.node(d.awkward(shape, d.dtype()), indices=indices, batch_dims=batch or d.maybe(0))
