"""The Reduce ops, ArgMax and ArgMin."""

from __future__ import annotations

from tmpatch.testing import HALVES, Draw, recipe
from tmpatch_passes.recipes.lib.reductions import reducible


@recipe(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare"""
)
def reduce(d: Draw) -> None:
    # The mean of nothing is undefined, and the spec gives the others' value from opset 18 on.
    shape = d.shape(empty=d.op != "ReduceMean" and (d.version >= 18 or d.op in ("ReduceSum", "ReduceProd")))
    x = reducible(d, shape)
    if x.dtype in HALVES and d.op in ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2") and d.chance(0.2):
        x = d.values([3000], x.dtype, 0.5, 1.5)  # A half-precision accumulator stalls on this.
    axes = d.axes(x.ndim) if x.ndim and d.chance(0.7) else None
    if axes is None and d.has("noop_with_empty_axes"):
        axes = d.maybe([])
    d.node(x, axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@recipe("ArgMax ArgMin")
def arg_extreme(d: Draw) -> None:
    shape = d.shape(1, empty=False)
    d.node(
        d.awkward(shape, d.dtype(), nan=False),
        axis=d.maybe(d.axis(len(shape)), 0.8),
        keepdims=d.flag(),
        select_last_index=d.flag(),
    )
