"""Indices, and finding run-time values among constant keys."""

from __future__ import annotations

import numpy as np

from tmpatch import InvalidModel, Size, Tensor, ops
from tmpatch_passes.lib.checks import require_none


def find(x: Tensor, keys: np.ndarray) -> Tensor:
    """Where each element first occurs in `keys`, or `len(keys)` if it does not. NaN equals nothing."""
    distinct, first = np.unique(keys, return_index=True)
    count = np.count_nonzero(distinct == distinct)
    if not count:
        return ops.full(x.shape, len(keys), ops.I64)
    table = ops.constant(distinct[:count], x.dtype)
    place = ops.full(x.shape, 0, ops.I64)
    for bit in reversed(range(int(count - 1).bit_length())):
        probe = ops.minimum(place + (1 << bit), int(count) - 1)
        place = ops.where(table[probe] <= x, probe, place)
    return ops.where(ops.equal(table[place], x), ops.constant(first.astype(np.int64))[place], len(keys))


@ops.spellable
def wrapped(indices: Tensor, size: Size) -> Tensor:
    """Negative indices count from the end."""
    indices = indices.to(ops.I64)
    return ops.where(indices < 0, indices + size, indices)


def checked(indices: Tensor, size: Size) -> Tensor:
    """As `wrapped`, for indices from the model, which must be in range."""
    require_within(indices, -size, size)
    return wrapped(indices, size)


def checked_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `checked`, for indices that each stand for their own place on the other axes."""
    if indices.rank != x.rank:
        raise InvalidModel(f"the indices {indices} must have the rank of the data {x}")
    for other, (count, size) in enumerate(zip(indices.shape, x.shape)):
        if other != x.axis(axis):
            ops.require(count <= size, f"its indices are longer than its data on axis {other}")
    return checked(indices, x.shape[x.axis(axis)])


def require_within(indices: Tensor, low: Size, size: Size, message: str = "") -> None:
    """Each must be at least `low`, and less than `size`."""
    message = message or "an index is out of range" + (
        f" for a size of {size}" if isinstance(size, int) else ""
    )
    if 0 in indices.shape:
        return
    if indices.is_constant:
        extremes = [int(indices.load().min()), int(indices.load().max())]
    elif indices.known is not None:
        extremes = indices.known.reshape(-1).tolist()
    else:
        wide = indices.to(ops.I64)
        require_none((wide < low) | (wide >= size), message)
        return
    for index in extremes:
        ops.require(index >= low, message)
        ops.require(index < size, message)


@ops.spellable
def column_in_order(rows: Tensor, column: Size, order: Tensor) -> Tensor:
    return ops.take(rows[:, column], order)


@ops.spellable
def first_in_order(x: Tensor, axis: int, count: Size, descending: bool) -> Tensor:
    """The first `count` of the indices that sort `x`."""
    return ops.narrow(ops.argsort(x, axis, descending), axis, 0, count)
