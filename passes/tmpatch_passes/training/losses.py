"""onnxruntime's own forms of cross-entropy, and the gradients of all its forms."""

from __future__ import annotations

from tmpatch import DType, Tensor, ops
from tmpatch_passes.lib.checks import choice
from tmpatch_passes.lib.statistics import log_softmax_gradient
from tmpatch_passes.lib.training import training_family

rules = training_family()

# Stands for an ignored label, where only a run shows which that is.
_IGNORED = -(1 << 62)


@rules.rule("NegativeLogLikelihoodLossInternal", 1)
@rules.rule("NegativeLogLikelihoodLossInternal2", 1, name="negative_log_likelihood_internal2")
def negative_log_likelihood_internal(
    logs: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    ignored: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    labels = labels.to(ops.I64)
    labels = (
        labels if ignored is None else ops.where(ops.equal(labels, ignored.reshape([])), _IGNORED, labels)
    )
    weights = weights if weights is None else weights.to(logs.dtype)
    loss: Tensor = ops.onnx(
        "NegativeLogLikelihoodLoss", logs, labels, weights, ignore_index=_IGNORED, reduction=reduction
    )
    return loss


@rules.rule("SoftmaxCrossEntropyLossInternal", 1)
def cross_entropy_internal(
    scores: Tensor, *others: Tensor, reduction: str = "mean", output_type: int | None = None
) -> list[Tensor]:
    logs = ops.onnx("LogSoftmax", scores.widen(), axis=1)
    dtype = DType.from_onnx(output_type) if output_type else scores.dtype
    return [negative_log_likelihood_internal(logs, *others, reduction=reduction).to(dtype), logs.to(dtype)]


@rules.rule("SoftmaxCrossEntropyLossInternalGrad", 1)
def cross_entropy_internal_grad(
    g: Tensor,
    logs: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    ignored: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    reduction: str = "mean",
    output_type: int | None = None,
) -> Tensor:
    def loss(logs: Tensor) -> Tensor:
        return negative_log_likelihood_internal(logs, labels, weights, ignored, reduction=reduction)

    (of_logs,) = ops.backward(loss, [logs], g if reduction == "none" else g.reshape([]))
    (y,) = log_softmax_gradient(of_logs, logs, axis=1)
    return (y if bias is None else y + bias).to(DType.from_onnx(output_type) if output_type else logs.dtype)


@rules.rule("SoftmaxCrossEntropyLossGrad", 1)
def cross_entropy_grad(
    g: Tensor,
    logs: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    ignored = None if ignore_index is None else ops.constant(ignore_index)
    return cross_entropy_internal_grad(g, logs, labels, weights, ignored, bias, reduction=reduction)


# These older ones have their classes last.


def _reduced(total: Tensor, rows: Tensor, reduction: str) -> Tensor:
    """`rows` has the weight of each row."""
    return total if choice("reduction", reduction, "mean", "sum") == "sum" else total / rows.sum()


def _ones(logs: Tensor) -> Tensor:
    return ops.full(logs.shape[:-1], 1, logs.dtype)


@rules.rule("SoftmaxCrossEntropy", 1)
def dense_cross_entropy(scores: Tensor, chances: Tensor, *, reduction: str = "mean") -> list[Tensor]:
    logs = ops.onnx("LogSoftmax", scores, axis=-1)
    return [_reduced(-(logs * chances).sum(), _ones(logs), reduction), logs]


@rules.rule("SoftmaxCrossEntropyGrad", 1)
def dense_cross_entropy_grad(g: Tensor, logs: Tensor, chances: Tensor, *, reduction: str = "mean") -> Tensor:
    return (ops.exp(logs) - chances) * _reduced(g.reshape([]), _ones(logs), reduction)


def _one_hot(labels: Tensor, logs: Tensor) -> Tensor:
    return ops.equal(ops.with_shape(labels, logs.shape[:-1])[..., None], ops.iota(logs.shape, -1))


@rules.rule("SparseSoftmaxCrossEntropy", 9, domain="")
def sparse_cross_entropy(
    scores: Tensor, labels: Tensor, weights: Tensor | None = None, *, reduction: str = "mean"
) -> list[Tensor]:
    logs = ops.onnx("LogSoftmax", scores, axis=-1)
    rows = _ones(logs) if weights is None else weights
    return [
        _reduced(-(ops.where(_one_hot(labels, logs), logs, 0).sum(-1) * rows).sum(), rows, reduction),
        logs,
    ]


@rules.rule("SparseSoftmaxCrossEntropyGrad", 9, domain="")
def sparse_cross_entropy_grad(
    g: Tensor, logs: Tensor, labels: Tensor, weights: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    rows = _ones(logs) if weights is None else weights
    errors = ops.exp(logs) - _one_hot(labels, logs).to(logs.dtype)
    return errors * rows[..., None] * _reduced(g.reshape([]), rows, reduction)
