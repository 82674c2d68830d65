"""Ops that pick elements by their values. Most have a result whose size is known only at run time."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.lookup import column_in_order, first_in_order
from tmpatch_passes.lib.suppression import suppress

rules = RuleSet("decompose-onnx-selection", "TopK, NonZero, Compress, Unique and NonMaxSuppression")


@rules.rule("TopK", (10, 11, 24))
def top_k(x: Tensor, k: Tensor, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    ops.require(k.item() >= 0, "k is negative")
    count = ops.maximum(k.item(), 0)
    ops.require(count <= x.shape[x.axis(axis)], "k is larger than the axis")
    indices = first_in_order(x, axis, count, descending=bool(largest))
    return [ops.take_along_axis(x, indices, axis), indices]


@rules.rule("TopK", 1)
def top_k_by_attribute(x: Tensor, *, axis: int, k: int) -> list[Tensor]:
    return list(ops.onnx("TopK", x, ops.constant([k]), axis=axis, outputs=2))


def _coordinates(mask: Tensor) -> list[Tensor]:
    """For each axis, the indices of the true elements."""
    flat = ops.flatnonzero(mask)
    return [flat / ops.product(mask.shape[axis + 1 :]) % size for axis, size in enumerate(mask.shape)]


@rules.rule("NonZero", (9, 13))
def non_zero(x: Tensor) -> Tensor:
    if x.rank == 0:
        return ops.full([0, ops.flatnonzero(x.to(ops.BOOL)).size], 0, ops.I64)
    return ops.stack(_coordinates(x.to(ops.BOOL)))


@rules.rule("Compress", (9, 11, 28))
def compress(x: Tensor, condition: Tensor, *, axis: int | None) -> Tensor:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))
    return ops.take(x, ops.flatnonzero(condition[: ops.minimum(x.shape[axis], condition.size)]), axis)


@rules.rule("Unique", (11, 28))
def unique(x: Tensor, *, axis: int | None, sorted: int) -> list[Tensor]:
    x, axis = (x.reshape([x.size]), 0) if axis is None else (x, x.axis(axis))
    count = x.shape[axis]
    rows = ops.moveaxis(x, axis, 0).reshape([count, ops.product(x.shape[:axis] + x.shape[axis + 1 :])])
    order = _lexicographic_order(rows)
    here, before = (
        ops.take(rows, order),
        ops.take(rows, ops.take(order, ops.maximum(ops.arange(count) - 1, 0))),
    )
    same = (ops.equal(here, before) | ops.isnan(here) & ops.isnan(before)).min(1)
    opens_group = ~same | (ops.arange(count) < 1)
    starts = ops.flatnonzero(opens_group)
    first = ops.take(order, starts)
    counts = ops.with_shape(ops.pad(starts, [(0, 1)], count)[1:], starts.shape) - starts
    inverse = ops.scatter(order, order, ops.cumsum(opens_group.to(ops.I64), 0) - 1)
    if not sorted:
        leader = ops.take(first, inverse)
        leads = ops.equal(leader, ops.arange(count))
        first = ops.flatnonzero(leads)
        counts = ops.take(counts, ops.take(inverse, first))
        inverse = ops.take(ops.cumsum(leads.to(ops.I64), 0) - 1, leader)
    return [ops.take(x, first, axis), first, inverse, counts]


def _lexicographic_order(rows: Tensor) -> Tensor:
    """Stable sorts by each column, the last first."""
    count, columns = rows.shape

    def by_column(i: Size, order: Tensor) -> list[Tensor]:
        keys = column_in_order(rows, columns - 1 - i, order)
        return [ops.take(order, ops.argsort(keys, 0))]

    if columns == 1:
        return ops.argsort(rows[:, 0], 0)
    return ops.arange(count) if count == 0 else ops.for_loop(columns, by_column, [ops.arange(count)])[0]


@rules.rule("NonMaxSuppression", (10, 11))
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    if scores.rank != 3:
        raise InvalidModel(f"the scores must be [batch, class, box], but are {scores}")
    if most is None or 0 in scores.shape:
        return ops.full([0, 3], 0, ops.I64)
    picks = suppress(boxes, scores, most, iou_threshold, score_threshold, centred=center_point_box)
    batch, label, step = _coordinates(picks >= 0)
    return ops.stack([batch, label, ops.gather(picks, [batch, label, step])], 1)
