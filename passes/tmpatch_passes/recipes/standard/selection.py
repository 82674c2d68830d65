"""Ops that pick elements by their values."""

from __future__ import annotations

import math

import numpy as np

from tmpatch.testing import Draw, recipe


@recipe("Compress")
def compress(d: Draw) -> None:
    shape = d.shape(1, 4, empty=False)
    axis = d.maybe(d.axis(len(shape)), 0.7)
    size = math.prod(shape) if axis is None else shape[axis]
    d.node(d.awkward(shape, d.dtype()), d.values([d.pick(size, d.integer(1, size))], bool), axis=axis)


@recipe("NonZero")
def non_zero(d: Draw) -> None:
    d.node(d.sprinkle(d.awkward(d.shape(1), d.dtype()), [0]))


@recipe("NonMaxSuppression")
def non_max_suppression(d: Draw) -> None:
    batch, classes, count = d.integer(1, 2), d.integer(1, 3), d.integer(1, 6)
    centred = d.flag()
    corner, extent = d.rng.uniform(0, 2, (batch, count, 2)), d.rng.uniform(1, 3, (batch, count, 2))
    halves = [corner, extent] if centred else [corner, corner + extent][:: d.pick(1, 1, -1)]
    d.node(
        np.concatenate(halves, -1).astype(np.float32),
        d.distinct([batch, classes, count], np.float32),
        max_output_boxes_per_class=d.maybe([d.integer(0, 5)], 0.9),
        iou_threshold=d.maybe(np.array([d.pick(0.1, 0.3, 0.6)], np.float32), 0.8),
        score_threshold=d.maybe(np.array([d.pick(-0.3, 0.2)], np.float32)),
        center_point_box=centred,
    )


@recipe("TopK")
def top_k(d: Draw) -> None:
    shape = d.shape(1, empty=False)
    axis = d.maybe(d.axis(len(shape)), 0.7)
    k = d.integer(1, shape[-1 if axis is None else axis])
    is_sorted = d.flag() if d.has("sorted") else None
    results = d.results(
        d.awkward(shape, d.dtype(), nan=False),
        outputs=2,
        k=k,
        K=[k],
        axis=axis,
        largest=d.flag(),
        sorted=is_sorted,
    )
    if is_sorted == 0:  # The order is undefined, so each result is put in one.
        for result in results:
            _, places = d.results(result, op="TopK", outputs=2, K=d.constant([k]), axis=axis)
            d.node(places, op="Shape")


@recipe("Unique")
def unique(d: Draw) -> None:
    shape = d.shape(1, 3, empty=False)
    x = d.values(shape, np.int64, 0, d.pick(1, 4))
    pool = d.awkward([5], d.dtype(), nan=False)
    pool[pool == 0] = 0
    d.results(
        pool[x],
        outputs=[True, d.chance(), d.chance(), d.chance()],
        axis=d.maybe(d.axis(len(shape))),
        sorted=d.flag(),
    )
