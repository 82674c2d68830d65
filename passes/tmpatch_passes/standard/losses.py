"""Classification losses."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, InvalidModel, Tensor, leave_to_stock, ops
from tmpatch_passes.lib.stock import family

rules = family("repair-onnx-losses", "NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss")


@rules.rule(
    "NegativeLogLikelihoodLoss",
    (12, 13, 22),
    reason="stock lowers only a matrix of scores, and misweights the mean",
    witness="(float[1,2,2] x, int64[1,2] t = {0, 1}) => (float y) { y = NegativeLogLikelihoodLoss(x, t) }",
)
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
    target = ops.clip(ops.where(target < 0, target + classes, target), 0, classes - 1)
    picked = ops.take_along_axis(log_probabilities, target[:, None], 1)[:, 0].widen()
    weights = (
        counts.to(picked.dtype) if weight is None else ops.where(counts, ops.take(weight, target).widen(), 0)
    )
    loss = ops.where(counts, -picked * weights, 0)
    return loss if reduction == "none" else loss.sum() if reduction == "sum" else loss.sum() / weights.sum()


@rules.rule(
    "SoftmaxCrossEntropyLoss",
    (12, 13),
    reason="stock lowers only a matrix of scores, and misweights the mean",
    witness="(float[1,2,2] x, int64[1,2] t = {0, 1}) => (float y) { y = SoftmaxCrossEntropyLoss(x, t) }",
)
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    plain = all(outputs) and (weights is None or (weights.is_static and reduction != "mean"))
    leave_to_stock(plain and scores.rank == 2 and scores.dtype is ops.F32 and labels.dtype is ops.I64)
    leave_to_stock(scores.is_static and labels.is_static)
    log_probabilities = ops.onnx("LogSoftmax", scores.widen(), axis=1)
    loss = negative_log_likelihood(
        log_probabilities, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return [loss, log_probabilities]
