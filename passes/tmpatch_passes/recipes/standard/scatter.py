"""Ops that write into a tensor at computed indices."""

from __future__ import annotations

import math

import numpy as np

from tmpatch.testing import FLOATS, INTEGERS, Draw, recipe


def _reduction(d: Draw) -> str | None:
    names = ["add", "mul"] * (d.version >= 16) + ["max", "min"] * (d.version >= 18)
    if d.op == "ScatterElements" and d.version >= 29 and d.dtype() in FLOATS:
        names.append("mean")
    return d.pick(None, "none", *names) if d.dtype().kind != "b" else None


def _scattered(d: Draw, shape: list[int], reduction: str | None) -> np.ndarray:
    if reduction in ("add", "mul", "mean"):
        return d.values(shape, d.dtype(), -2, 2)
    return d.awkward(shape, d.dtype(), nan=reduction not in ("max", "min"))


@recipe("Scatter ScatterElements")
def scatter_elements(d: Draw) -> None:
    shape = d.shape(1, 4, empty=False)
    axis, reduction = d.maybe(d.axis(len(shape)), 0.8), _reduction(d)
    at = axis or 0
    written = [d.pick(n, d.integer(1, n)) for n in shape]
    if reduction in (None, "none"):  # No element may be written twice.
        order = d.rng.random(
            [shape[at] if i == at % len(shape) else n for i, n in enumerate(written)]
        ).argsort(at)
        indices = (order.take(range(written[at]), at) + d.signed(0, shape[at])).astype(d.dtype(1))
    else:
        indices = d.indices(written, shape[at], d.dtype(1))
    d.node(
        _scattered(d, shape, reduction),
        indices,
        _scattered(d, written, reduction),
        axis=axis,
        reduction=reduction,
    )


@recipe("ScatterND")
def scatter_nd(d: Draw) -> None:
    shape, reduction = d.shape(1, 4, empty=False), _reduction(d)
    sizes = shape[: d.integer(1, len(shape))]
    total = math.prod(sizes)
    outer = d.pick(*(s for s in ([], [1], [2], [3], [2, 2], [1, 3]) if math.prod(s) <= total))
    count = math.prod(outer)
    flat = d.sample(total, count) if reduction in (None, "none") else d.integers(count, 0, total - 1)
    indices = np.stack(np.unravel_index(flat, sizes), -1) + np.array([d.signed(0, n) for n in sizes])
    updates = _scattered(d, outer + shape[len(sizes) :], reduction)
    d.node(
        _scattered(d, shape, reduction),
        indices.reshape(*outer, -1).astype(d.dtype(1)),
        updates,
        reduction=reduction,
    )


@recipe("TensorScatter")
def tensor_scatter(d: Draw) -> None:
    shape = d.shape(2, 4, empty=False)
    axis = d.integer(1, len(shape) - 1)
    update = list(shape)
    update[axis] = d.integer(1, shape[axis])
    mode = d.pick(None, "linear", "circular", "circular")
    starts = d.values(shape[:1], np.int64, 0, 9 if mode == "circular" else shape[axis] - update[axis])
    given = None if axis == len(shape) - 2 and d.chance() else d.signed(axis, len(shape))
    d.node(
        d.awkward(shape, d.dtype()), d.awkward(update, d.dtype()), d.maybe(starts, 0.8), axis=given, mode=mode
    )


@recipe("OneHot")
def one_hot(d: Draw) -> None:
    shape, depth = d.shape(1, 3, empty=False), d.integer(1, 5)
    dtype = d.pick(np.dtype(np.int64), d.dtype(0))
    indices = d.values(shape, np.int64, -depth - 1 if d.version >= 11 and dtype.kind != "u" else 0, depth + 1)
    d.node(
        indices.astype(dtype),
        depth=np.full(
            d.pick([], [], [1] if dtype == np.int64 else []),
            depth,
            d.pick(np.dtype(np.int64), d.dtype(1, (*INTEGERS, *FLOATS))),
        ),
        values=d.values([2], d.dtype(2), -9, 9),
        axis=d.maybe(d.axis(len(shape) + 1), 0.7),
    )


@recipe("ReverseSequence")
def reverse_sequence(d: Draw) -> None:
    shape, time = d.shape(2, 4, empty=False), d.pick(0, 1)
    lengths = d.values([shape[1 - time]], np.int64, 1, shape[time])
    spelt = time or d.chance()
    d.node(
        d.awkward(shape, d.dtype()),
        lengths,
        time_axis=time if spelt else None,
        batch_axis=1 - time if spelt else None,
    )
