"""What stock gets right and wrong of the ops in `standard/losses.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, Tensor, ops
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "NegativeLogLikelihoodLoss",
    "stock lowers only a matrix of scores, and misweights the mean",
    witness="(float[1,2,2] x, int64[1,2] t = {0, 1}) => (float y) { y = NegativeLogLikelihoodLoss(x, t) }",
)


@linalg.converts("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    outputs: Sequence[Declared],
) -> bool:
    is_matrix = scores.rank == 2 and scores.is_static and labels.is_static
    weighs_right = weights is None or (weights.is_static and reduction != "mean")
    return is_matrix and scores.dtype is ops.F32 and labels.dtype is ops.I64 and weighs_right and all(outputs)


linalg.fault(
    "SoftmaxCrossEntropyLoss",
    "stock lowers only a matrix of scores, and misweights the mean",
    witness="(float[1,2,2] x, int64[1,2] t = {0, 1}) => (float y) { y = SoftmaxCrossEntropyLoss(x, t) }",
)
