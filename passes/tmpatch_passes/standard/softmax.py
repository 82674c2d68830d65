"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

from tmpatch import Tensor, leave_to_stock, ops
from tmpatch_passes.lib.stock import ONLY_TYPES, family

rules = family("repair-onnx-scans", "CumSum, CumProd, LogCumSumExp, Softmax, LogSoftmax and Hardmax")


@rules.rule("Softmax", 13, reason=ONLY_TYPES)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    leave_to_stock()
    return ops.softmax(x, axis)


@rules.rule(
    "LogSoftmax",
    13,
    reason="stock sums 16-bit floats in their own type",
    witness="(float16[20000] x) => (float16[20000] y) { y = LogSoftmax(x) }",
)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    leave_to_stock(not x.dtype.is_half)
    shifted = x.widen() - x.max(axis, keepdims=True)
    return shifted - ops.log(ops.exp(shifted).sum(axis, keepdims=True))


@rules.rule("Hardmax", 13, reason=ONLY_TYPES)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    leave_to_stock()
    return ops.equal(ops.iota(x.shape, axis), ops.argmax(x, axis, keepdims=True)).to(x.dtype)


def _upgrade(op: str, name: str) -> None:
    @rules.rule(
        op,
        (1, 11),
        name=f"{name}_of_flattened",
        reason="before opset 13 it spans all axes from `axis` on, which stock skips or misreads",
        witness=f"(float[n2,n3,4] x) => (float[n2,n3,4] y) {{ y = {op}<axis=1>(x) }}",
    )
    def of_flattened(x: Tensor, *, axis: int) -> Tensor:
        axis = axis if axis == x.rank else x.axis(axis)
        rows = x.reshape([*x.shape[:axis], ops.product(x.shape[axis:])])
        return ops.onnx(op, rows, axis=-1).reshape(x.shape)


_upgrade("Softmax", "softmax")
_upgrade("LogSoftmax", "log_softmax")
_upgrade("Hardmax", "hardmax")
