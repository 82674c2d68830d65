"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

from tmpatch import RuleSet, Tensor, ops
from tmpatch_passes.lib.statistics import log_softmax_gradient

rules = RuleSet("decompose-onnx-softmax", "Softmax, LogSoftmax and Hardmax")


@rules.rule("Softmax", 13)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return ops.softmax(x, axis)


@rules.rule("LogSoftmax", 13)
@ops.differentiable
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = x.widen() - x.max(axis, keepdims=True)
    # The largest term is 1. Adding the others to it would round a probability near 1 to 1.
    is_largest = shifted >= 0
    others = ops.where(is_largest, 0, ops.exp(shifted)).sum(axis, keepdims=True)
    return shifted - ops.log1p(others + (is_largest.to(shifted.dtype).sum(axis, keepdims=True) - 1))


ops.derivative(log_softmax)(log_softmax_gradient)


@rules.rule("Hardmax", 13)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    return ops.equal(ops.iota(x.shape, axis), ops.argmax(x, axis, keepdims=True)).to(x.dtype)


def _upgrade(op: str, name: str) -> None:
    @rules.rule(op, (1, 11), name=f"{name}_of_flattened")
    def of_flattened(x: Tensor, *, axis: int) -> Tensor:
        axis = axis if axis == x.rank else x.axis(axis)
        rows = x.reshape([*x.shape[:axis], ops.product(x.shape[axis:])])
        return ops.onnx(op, rows, axis=-1).reshape(x.shape)


_upgrade("Softmax", "softmax")
_upgrade("LogSoftmax", "log_softmax")
_upgrade("Hardmax", "hardmax")
