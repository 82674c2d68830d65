"""Sorting, scattering and running totals from gathers, comparisons and selects."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from tmpatch import NotApplicable, Tensor, ops
from tmpatch_passes.lib.windows import along
from tmpatch_passes.targets.dataflow.target import dataflow

# A scatter compares every place on its axis with every update. Beyond this many pairs, it does so in parts.
MOST_PAIRS = 1 << 22
_MOST_PARTS = 64


@dataflow.spells("aten.sort")
def sort(keys: Tensor, axis: int, descending: bool, **_: object) -> list[Tensor]:
    """Batcher's bitonic network. No key is NaN, and equal ones are ordered by their indices."""
    length = keys.shape[axis]
    if not isinstance(length, int) or not keys.is_static:
        raise NotApplicable
    stages = (length - 1).bit_length()
    places = np.arange(1 << stages)
    last = keys.dtype.lowest if descending else keys.dtype.highest
    keys = ops.pad(keys, [(0, len(places) - length), *[(0, 0)] * (keys.rank - axis - 1)], last)
    indices = ops.broadcast_to(along(ops.constant(places, ops.I32), axis, keys.rank), keys.shape)
    for stage in range(stages):
        for bit in reversed(range(stage + 1)):
            partners = ops.constant(places ^ 1 << bit)
            rivals, rival_indices = ops.take(keys, partners, axis), ops.take(indices, partners, axis)
            rival_leads = rivals > keys if descending else rivals < keys
            rival_leads |= ops.equal(rivals, keys) & (rival_indices < indices)
            wants_later = ops.constant((places >> bit ^ places >> stage + 1) & 1, ops.BOOL)
            swaps = rival_leads ^ along(wants_later, axis, keys.rank)
            keys, indices = ops.where(swaps, rivals, keys), ops.where(swaps, rival_indices, indices)
    return [ops.narrow(keys, axis, 0, length), ops.narrow(indices, axis, 0, length).to(ops.I64)]


@dataflow.spells("aten.scatter.src")
def scatter(x: Tensor, axis: int, indices: Tensor, updates: Tensor, **_: object) -> Tensor:
    """Each place gathers the last update that is meant for it."""

    def write(y: Tensor, hits: Tensor, values: Tensor) -> Tensor:
        numbers = along(ops.arange(values.shape[axis], ops.I32), axis + 1, hits.rank)
        last = ops.where(hits, numbers, -1).max(axis + 1)
        return ops.where(last < 0, y, ops.take_along_axis(values, ops.maximum(last, 0), axis))

    return _scattered(x, axis, indices, updates, write)


@dataflow.spells("aten.scatter_reduce.two")
def scatter_reduce(
    x: Tensor, axis: int, indices: Tensor, updates: Tensor, name: str, *_: bool, **__: object
) -> Tensor:
    reductions: dict[
        str, tuple[float, Callable[[Tensor, int], Tensor], Callable[[Tensor, Tensor], Tensor]]
    ] = {
        "sum": (0, Tensor.sum, operator.add),
        "prod": (1, ops.prod, operator.mul),
        "amax": (x.dtype.lowest, Tensor.max, ops.maximum),
        "amin": (x.dtype.highest, Tensor.min, ops.minimum),
    }
    neutral, reduce, combine = reductions[name]

    def write(y: Tensor, hits: Tensor, values: Tensor) -> Tensor:
        meant = ops.where(hits, ops.expand_dims(values, axis), ops.constant(neutral, x.dtype))
        return ops.where(hits.max(axis + 1), combine(y, reduce(meant, axis + 1)), y)

    return _scattered(x, axis, indices, updates, write)


def _scattered(
    x: Tensor, axis: int, indices: Tensor, updates: Tensor, write: Callable[[Tensor, Tensor, Tensor], Tensor]
) -> Tensor:
    """`write` takes the tensor, whether each place is each update's on the axes `axis` and after, and the updates."""
    count, size = indices.shape[axis], x.size
    if not isinstance(size, int) or not isinstance(count, int) or not indices.is_static:
        raise NotApplicable
    each = max(MOST_PAIRS // size, 1)
    if count > each * _MOST_PARTS:
        raise NotApplicable
    lacking = [(0, 0 if i == axis else x.shape[i] - indices.shape[i]) for i in range(x.rank)]
    indices, updates = ops.pad(indices.to(ops.I32), lacking, -1), ops.pad(updates, lacking)
    places = along(ops.arange(x.shape[axis], ops.I32), axis, x.rank + 1)
    for start in range(0, count, each):
        part, values = (ops.narrow(t, axis, start, min(each, count - start)) for t in (indices, updates))
        x = write(x, ops.equal(ops.expand_dims(part, axis), places), values)
    return x


@dataflow.spells("aten.cumsum")
def cumsum(x: Tensor, axis: int, _dtype: None, **_: object) -> Tensor:
    return _by_doubling(x, axis, operator.add, 0)


@dataflow.spells("aten.cumprod")
def cumprod(x: Tensor, axis: int, _dtype: None, **_: object) -> Tensor:
    return _by_doubling(x, axis, operator.mul, 1)


def _by_doubling(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor], neutral: int) -> Tensor:
    length = x.shape[axis]
    if not isinstance(length, int):
        raise NotApplicable
    for bit in range((length - 1).bit_length()):
        earlier = ops.narrow(x, axis, 0, length - (1 << bit))
        x = combine(x, ops.pad(earlier, [(1 << bit, 0), *[(0, 0)] * (x.rank - axis - 1)], neutral))
    return x
