"""Ops that combine or order the elements along axes."""

import numpy as np

from tmpatch.diagnose.sweep import FLOATS, HALVES, Draw, recipe


def _reducible(d: Draw, shape: list[int]) -> np.ndarray:
    """Data on which the result does not overflow, and does not hang on the order of the terms."""
    dtype = d.dtype(among=FLOATS) if "Log" in d.op else d.dtype()
    if d.op in ("ReduceMax", "ReduceMin"):
        return d.awkward(shape, dtype)
    if d.op.endswith("Prod"):
        x = d.values(shape, dtype, 0.7, 1.3)
        x.flat[:4] = d.values([4], dtype)[: x.size]
        return x
    if d.op == "ReduceLogSum":
        return d.values(shape, dtype, 0.5, 9)
    if dtype not in FLOATS:
        large = d.op in ("ReduceSum", "ReduceL1", "CumSum") and d.chance(0.3)
        bound = np.iinfo(dtype).max // 128 if large else 20
        return d.values(shape, dtype, -bound, bound)
    x = d.values(shape, dtype, *((-900, 900) if "Exp" in d.op and d.chance(0.4) else (-3, 3)))
    return d.sprinkle(x, d.pick([np.inf], [-np.inf], [np.nan, 1], [np.inf, -np.inf])) if d.chance(0.2) else x


@recipe(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare"""
)
def reduce(d: Draw) -> None:
    # The mean of nothing is undefined, and the spec gives the others' value from opset 18 on.
    shape = d.shape(empty=d.op != "ReduceMean" and (d.version >= 18 or d.op in ("ReduceSum", "ReduceProd")))
    x = _reducible(d, shape)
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


@recipe("CumSum CumProd LogCumSumExp")
def cumulative(d: Draw) -> None:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    given = d.maybe(axis, 0.8) if d.op == "LogCumSumExp" else np.array(axis, d.dtype(1))
    d.node(_reducible(d, shape), axis=given, exclusive=d.flag(), reverse=d.flag())


@recipe("Softmax LogSoftmax Hardmax")
def softmax(d: Draw) -> None:
    shape = d.shape(1)
    x = d.values(shape, d.dtype(), *d.pick((-3, 3), (-3, 3), (-200, 200)))
    if d.chance(0.15):
        x = d.sprinkle(x, [-np.inf])
    axis = d.axis(len(shape))
    d.node(x, axis=d.maybe(axis, 0.7) if len(shape) > 1 or d.version >= 13 else axis)


@recipe("TopK")
def top_k(d: Draw) -> None:
    shape = d.shape(1, empty=False)
    axis = d.maybe(d.axis(len(shape)), 0.7)
    k = d.integer(1, shape[-1 if axis is None else axis])
    # With sorted=0 the order is undefined.
    d.results(
        d.awkward(shape, d.dtype(), nan=False),
        outputs=2,
        k=k,
        K=[k],
        axis=axis,
        largest=d.flag(),
        sorted=d.maybe(1),
    )


@recipe("Unique")
def unique(d: Draw) -> None:
    shape = d.shape(1, 3, empty=False)
    x = d.values(shape, np.int64, 0, d.pick(1, 4))
    pool = d.awkward([5], d.dtype(), nan=False)
    pool[pool == 0] = 0
    d.results(
        pool[x],
        outputs=[True, d.chance(), d.chance(), d.chance()],
        axis=d.maybe(d.axis(len(shape))),
        sorted=d.flag(),
    )


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d: Draw) -> None:
    shape, dtype = d.shape(2, empty=False), d.dtype()
    classes = shape[1]
    target = d.values([shape[0], *shape[2:]], d.dtype(1), 0, classes - 1)
    ignored = d.pick(None, None, -1, -100, classes - 1, classes + 2)
    if ignored is not None:
        target = d.sprinkle(target, [ignored])
    d.results(
        d.values(shape, dtype),
        target,
        d.maybe(d.values([classes], dtype, 0.5, 2)),
        outputs=[True, d.op == "SoftmaxCrossEntropyLoss" and d.chance()],
        ignore_index=ignored,
        reduction=d.pick(None, "none", "sum", "mean"),
    )
