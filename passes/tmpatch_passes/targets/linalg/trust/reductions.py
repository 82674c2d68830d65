"""What stock gets right and wrong of the ops in `standard/reductions.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.common import WIDE_FLOATS, WIDE_TYPES
from tmpatch_passes.targets.linalg.target import linalg


def _knows_axes(x: Tensor, axes: Tensor | None) -> bool:
    return x.rank > 0 and (axes is None or axes.is_constant or axes.size == 0)


@linalg.converts("ReduceMax", "ReduceMin")
def reduce_to_extreme(x: Tensor, axes: Tensor | None = None) -> bool:
    return _knows_axes(x, axes)


@linalg.converts("ReduceSum", "ReduceL1", "ReduceSumSquare")
def reduce_sum(x: Tensor, axes: Tensor | None = None) -> bool:
    return _knows_axes(x, axes) and x.dtype in WIDE_TYPES


@linalg.converts("ReduceProd")
def reduce_prod(x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1) -> bool:
    """Without `keepdims`, stock can give its intermediate result a shape that it does not have."""
    return reduce_sum(x, axes) and x.is_static and bool(keepdims)


@linalg.converts("ReduceMean")
@linalg.converts("ReduceLogSum", versions=(1, 11, 13))
def reduce_floats(x: Tensor, axes: Tensor | None = None) -> bool:
    return _knows_axes(x, axes) and x.dtype in WIDE_FLOATS


@linalg.converts("ReduceLogSum", versions=(18, 28))
def reduce_with_last_step(x: Tensor, axes: Tensor | None = None, *, results: Sequence[Tensor]) -> bool:
    """Stock takes a reduction that keeps the shape for finished, and crashes if a step is still to come."""
    return reduce_floats(x, axes) and results[0].shape != x.shape


@linalg.converts("ReduceL2", versions=(1, 11, 13))
def reduce_l2_by_attribute(x: Tensor) -> bool:
    return x.rank > 0 and x.dtype is ops.F32


@linalg.converts("ReduceL2", versions=18)
def reduce_l2(x: Tensor, axes: Tensor | None = None, *, results: Sequence[Tensor]) -> bool:
    return reduce_with_last_step(x, axes, results=results) and x.dtype is ops.F32


def _faults(op: str, rule: str, fault: str, witness: str, opset: int | None = None) -> None:
    """The witness and its opset are for the rule that has the axes as an attribute."""
    linalg.fault(
        op, f"stock {fault}", witness=witness.replace("Reduce", op), rule=f"{rule}_by_attribute", opset=opset
    )
    linalg.fault(
        op,
        f"stock needs constant axes, and {fault}",
        witness=f"(float[2,2] x = {{1, 2, 3, 4}}, int64[1] a = {{1}}) => (float[2] y) {{ y = {op}<keepdims=0>(x, a) }}",
        rule=rule,
        opset=13 if op == "ReduceSum" else 18,
    )


_ROUNDS = (
    "accumulates 16-bit floats in their own type",
    "(float16[20000] x) => (float16[1] y) { a = Abs(x) y = Reduce(a) }",
)
_STATIC = ("fails on dynamic dims", "(float[n3] x) => (float[1] y) { y = Reduce(x) }")
_SKIPS = ("skips opsets before 13", "(float[2,3] x) => (float[2,1] y) { y = Reduce<axes=[1]>(x) }")
_NARROWS = ("takes every root in float32", "(double[2] x = {1, 1e50}) => (double[1] y) { y = Reduce(x) }")
_OVERFLOWS = ("overflows on large values", "(float[2] x = {1000, 1001}) => (float[1] y) { y = Reduce(x) }")

_faults("ReduceSum", "reduce_sum", *_ROUNDS)
_faults("ReduceMean", "reduce_mean", *_ROUNDS)
_faults("ReduceProd", "reduce_prod", *_STATIC)
_faults("ReduceMax", "reduce_max", *_SKIPS, opset=11)
_faults("ReduceMin", "reduce_min", *_SKIPS, opset=11)
_faults("ReduceL1", "reduce_l1", *_ROUNDS)
_faults("ReduceL2", "reduce_l2", *_NARROWS)
_faults("ReduceSumSquare", "reduce_sum_square", *_ROUNDS)
_faults("ReduceLogSum", "reduce_log_sum", *_ROUNDS)
_faults("ReduceLogSumExp", "reduce_log_sum_exp", *_OVERFLOWS)


@linalg.converts("ArgMax", "ArgMin")
def arg_reduction(x: Tensor, *, axis: int, select_last_index: int = 0) -> bool:
    return not select_last_index or isinstance(x.shape[axis], int)


for _op in ("ArgMax", "ArgMin"):
    linalg.fault(
        _op,
        "stock miscounts select_last_index along a dynamic axis",
        witness=f"(float[n6] x = {{2, 3, 1, 3, 1, 2}}) => (int64[1] y) {{ y = {_op}<select_last_index=1>(x) }}",
    )
