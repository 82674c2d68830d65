"""The loop of NonMaxSuppression."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tmpatch import Size, Tensor, ops


def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    centred: int,
    turns: Callable[[Size], Size] = lambda needed: needed,
) -> Tensor:
    """Each step picks the best live box of every batch and class, and removes those that overlap it.

    Gives the picks as [batch, class, step], with -1 for none. `turns` says how many steps to take.
    """
    batches, classes, count = scores.shape
    boxes = ops.with_shape(boxes, [batches, count, 4])
    limit = 0 if iou_threshold is None else iou_threshold.reshape([])
    live = (
        ops.full(scores.shape, True, ops.BOOL)
        if score_threshold is None
        else scores > score_threshold.reshape([])
    )
    steps = turns(ops.clip(ops.minimum(most.item(), live.to(ops.I64).sum(2).max().item()), 0, count))
    keys = ops.maximum(scores, float(np.finfo(np.float32).min))

    def pick(step: Size, live: Tensor, picks: Tensor) -> list[Tensor]:
        best = ops.argmax(ops.where(live, keys, -math.inf), 2, keepdims=True)
        found = ops.where(ops.take_along_axis(live, best, 2), best, -1)
        chosen = ops.gather(boxes, [ops.iota(best.shape, 0), best])
        overlaps = _overlap(chosen, boxes[:, None], centred) > limit
        return [
            live & ~overlaps & ~ops.equal(ops.arange(count), best),
            ops.update_slice(picks, found, 2, step),
        ]

    return ops.for_loop(steps, pick, [live, ops.full([batches, classes, steps], -1, ops.I64)])[1]


def _overlap(a: Tensor, b: Tensor, centred: int) -> Tensor:
    """Intersection over union, which is 0 where a box has no area."""

    def corners(box: Tensor) -> tuple[Tensor, Tensor]:
        p, q = box[..., :2], box[..., 2:]
        return (p - q / 2, p + q / 2) if centred else (ops.minimum(p, q), ops.maximum(p, q))

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = ops.maximum(high - low, 0)
        return sides[..., 0] * sides[..., 1]

    (a_low, a_high), (b_low, b_high) = corners(a), corners(b)
    shared = area(ops.maximum(a_low, b_low), ops.minimum(a_high, b_high))
    return ops.where(shared > 0, shared / (area(a_low, a_high) + area(b_low, b_high) - shared), 0)
