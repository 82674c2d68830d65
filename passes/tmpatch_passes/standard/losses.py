"""Classification losses."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.lookup import require_within

rules = RuleSet("decompose-onnx-losses", "NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss")


@rules.rule("NegativeLogLikelihoodLoss", (12, 13, 22))
def negative_log_likelihood(
    log_probabilities: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
) -> Tensor:
    if log_probabilities.rank < 2 or reduction not in ("none", "sum", "mean"):
        raise InvalidModel(f"it needs scores of rank 2 or more and a known reduction, not {reduction!r}")
    batch, classes, *rest = log_probabilities.shape
    target = ops.with_shape(target, [batch, *rest]).to(ops.I64)
    counts = (
        ops.full(target.shape, True, ops.BOOL) if ignore_index is None else ~ops.equal(target, ignore_index)
    )
    require_within(ops.where(counts, target, 0), -classes, classes)
    target = ops.clip(ops.where(target < 0, target + classes, target), 0, classes - 1)
    picked = ops.take_along_axis(log_probabilities, target[:, None], 1)[:, 0].widen()
    weights = (
        counts.to(picked.dtype) if weight is None else ops.where(counts, ops.take(weight, target).widen(), 0)
    )
    loss = ops.where(counts, -picked * weights, 0)
    return loss if reduction == "none" else loss.sum() if reduction == "sum" else loss.sum() / weights.sum()


@rules.rule("SoftmaxCrossEntropyLoss", (12, 13))
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    log_probabilities = ops.onnx("LogSoftmax", scores.widen(), axis=1)
    loss = negative_log_likelihood(
        log_probabilities, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return [loss, log_probabilities]
