"""Steps that move, pick and reduce elements."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import GraphDraw, Value, fixed, require
from tmpatch_passes.recipes.graphs.growth import partner, step, width
from tmpatch_passes.recipes.graphs.sizes import END, any_axis, cast, dim, formula, scalar_dim

_REDUCTIONS = "Sum Sum Mean Mean Max Min Prod L1 L2 LogSumExp SumSquare"


@step(3, ranks=(2, 5))
def transpose(d: GraphDraw, x: Value) -> Value:
    rank = len(d.sizes(x))
    return d.apply("Transpose", x, perm=d.maybe(d.sample(rank, rank), 0.9))


@step(1.5, ranks=(0, 4))
def unsqueeze(d: GraphDraw, x: Value) -> Value:
    return d.apply("Unsqueeze", x, axes=[d.axis(len(d.sizes(x)) + 1)])


@step(2, ranks=(1, 5))
def squeeze(d: GraphDraw, x: Value) -> Value:
    ones = [axis for axis, size in enumerate(d.sizes(x)) if fixed(size) == 1]
    require(ones)
    return d.apply("Squeeze", x, axes=d.maybe([d.pick(*ones)], 0.85))


@step(1.5, ranks=(1, 5))
def flatten(d: GraphDraw, x: Value) -> Value:
    if d.chance():
        return d.apply("Flatten", x, axis=d.maybe(d.integer(0, len(d.sizes(x)))))
    return d.apply("Reshape", x, d.pick([-1], [0, -1], [-1, fixed(d.sizes(x)[-1]) or 1], [1, -1], [0, 1, -1]))


@step(3, ranks=(1, 5))
def slice_by_constants(d: GraphDraw, x: Value) -> Value:
    usual = [
        (1, END, 1),
        (0, -1, 1),
        (-1, END, 1),
        (0, END, 2),
        (1, END, 2),
        (-1, -END, -1),
        (0, 2, 1),
        (-2, END, 1),
    ]
    rank = len(d.sizes(x))
    axes = d.axes(rank, min(rank, d.pick(1, 1, 2)))
    odd = (d.integer(-4, 4), d.integer(-4, 4), d.pick(1, 1, 2, -1, -2))
    starts, ends, steps = map(list, zip(*(d.pick(*usual, odd, odd) for _ in axes)))
    y = d.apply("Slice", x, starts, ends, axes, steps)
    return d.apply("Concat", *d.pick((x, y), (y, x)), axis=axes[0]) if len(axes) == 1 and d.chance(0.3) else y


@step(2.5, ranks=(1, 5))
def concat(d: GraphDraw, x: Value) -> Value:
    axis, sizes = any_axis(d, x), d.sizes(x)
    if d.chance(0.4):  # A cache, which may be empty.
        sizes[axis] = d.free_size()
        return d.apply("Concat", d.feed(sizes), x, axis=axis)
    return d.apply("Concat", x, *(d.pick(x, partner(d, x)) for _ in range(d.pick(1, 1, 2))), axis=axis)


@step(1.5, ranks=(1, 5))
def split(d: GraphDraw, x: Value) -> Value:
    axis = any_axis(d, x)
    size = fixed(d.sizes(x)[axis])
    if size and d.chance(0.4):
        return d.pick(*d.results(x, op="Split", outputs=2, axis=axis, split=[1, size - 1]))
    first, second = d.results(x, op="Split", outputs=2, axis=axis, num_outputs=2)
    if d.chance():
        return d.apply("Mul", first, d.apply("Sigmoid", second))
    return d.apply("Concat", d.apply("Neg", second), first, axis=axis)


@step(2, ranks=(1, 4))
def gather(d: GraphDraw, x: Value) -> Value:
    axis = any_axis(d, x)
    least = max(min(d.sizes(x)[axis]), 1)
    if d.chance(0.3):
        return d.apply("Gather", x, d.feed([d.free_size()], np.int64, -least, least - 1), axis=axis)
    return d.apply("Gather", x, d.indices(d.pick([], [], [1], [3], [2, 2]), least, np.int64), axis=axis)


@step(0.7, ranks=(1, 4))
def tile(d: GraphDraw, x: Value) -> Value:
    return d.apply("Tile", x, [d.pick(1, 1, 2) for _ in d.sizes(x)])


@step(1.5, ranks=(1, 4))
def pad(d: GraphDraw, x: Value) -> Value:
    rank, mode = len(d.sizes(x)), d.pick("constant", "constant", "reflect", "edge")
    pads = [d.pick(0, 1, 1, 2) * (axis % rank >= rank - 2) for axis in range(2 * rank)]
    require(mode != "reflect" or all(n < min(d.sizes(x)[i % rank]) for i, n in enumerate(pads) if n))
    return d.apply("Pad", x, pads, d.maybe(1.5) if mode == "constant" else None, mode=mode)


@step(4, ranks=(1, 5))
def reduce(d: GraphDraw, x: Value) -> Value:
    rank, keep = len(d.sizes(x)), d.pick(None, 0, 1)
    axes = d.maybe(d.axes(rank, min(rank, d.pick(1, 1, 2))), 0.9)
    kind = d.pick(*_REDUCTIONS.split())
    # The mean of nothing is undefined.
    require(kind != "Mean" or all(all(d.sizes(x)[axis]) for axis in axes or range(rank)))
    y = d.apply("Reduce" + kind, x, axes=axes, keepdims=keep)
    return d.apply(d.pick("Sub", "Mul"), x, y) if keep != 0 and d.chance() else y


@step(ranks=(1, 4))
def best(d: GraphDraw, x: Value) -> Value:
    axis, op = any_axis(d, x), d.pick("ArgMax", "ArgMin")
    if d.chance():
        return d.apply("GatherElements", x, d.apply(op, x, axis=axis), axis=axis)
    index = d.apply(op, x, axis=axis, keepdims=d.flag(), select_last_index=d.flag())
    if d.chance(0.3):
        return d.apply("OneHot", index, 4, np.array([0, 1], np.float32))
    return cast(d, index, np.float32)


@step(ranks=(1, 4))
def top_k(d: GraphDraw, x: Value) -> Value:
    axis = any_axis(d, x)
    k = d.apply("Min", formula(d, dim(d, x, axis)), [2]) if d.chance() else [d.pick(1, 2)]
    values, indices = d.results(x, k, op="TopK", outputs=2, axis=axis, largest=d.flag())
    kind = d.pick("gather", "scatter", "add")
    if kind == "scatter":
        return d.apply("ScatterElements", x, indices, d.apply("Neg", values), axis=axis)
    other = (
        d.apply("GatherElements", partner(d, x), indices, axis=axis)
        if kind == "gather"
        else cast(d, indices, np.float32)
    )
    return d.apply("Add", values, other)


@step(ranks=(1, 4), keeps_shape=True)
def running_sum(d: GraphDraw, x: Value) -> Value:
    return d.apply("CumSum", x, any_axis(d, x), exclusive=d.flag(), reverse=d.flag())


@step(0.7, ranks=(2, 4), keeps_shape=True)
def triangle(d: GraphDraw, x: Value) -> Value:
    return d.apply("Trilu", x, d.maybe(d.integer(-1, 1)), upper=d.flag())


@step(0.7, ranks=(1, 4), keeps_shape=True)
def assign_rows(d: GraphDraw, x: Value) -> Value:
    rows = d.apply("Range", 0, scalar_dim(d, x, 0), 2)
    updates = d.apply("Neg", d.apply("Gather", partner(d, x), rows))
    return d.apply(
        "ScatterND", x, d.apply("Unsqueeze", rows, axes=[-1]), updates, reduction=d.maybe("add", 0.3)
    )


@step(1.5, ranks=(1, 3), is_dynamic=True)
def rows_above_a_threshold(d: GraphDraw, x: Value) -> Value:
    rank = len(d.sizes(x))
    by_rows = rank > 1 and d.chance(0.7)
    scores = d.apply("ReduceSum", x, axes=list(range(1, rank)), keepdims=0) if by_rows else x
    d.computed(scores)
    chosen = d.apply("Greater", scores, d.pick(0.1, 0.7, -0.6))
    if (by_rows or rank == 1) and d.chance(0.4):
        return d.apply("Compress", x, chosen, axis=0)
    found = d.apply("NonZero", chosen)
    if by_rows and d.chance():
        return d.apply("Gather", x, d.apply("Squeeze", found, axes=[0]))
    return d.apply("GatherND", x, d.apply("Transpose", found, perm=[1, 0]))


@step(0.5, ranks=(2, 2), is_dynamic=True)
def suppress_boxes(d: GraphDraw, x: Value) -> Value:
    require(width(d, x) >= 2)
    boxes = d.feed([1, d.sizes(x)[0], 4], np.float32, 0, 9)
    scores = d.apply("Unsqueeze", d.apply("Gather", x, 0, axis=1), axes=[0, 1])
    limits = [d.pick(1, 3, 100)], np.array([0.437], np.float32), np.array([d.pick(0.1, -0.7)], np.float32)
    return d.apply(
        "Gather", x, d.apply("Gather", d.apply("NonMaxSuppression", boxes, scores, *limits), 2, axis=1)
    )


@step(0.4, ranks=(1, 3), is_dynamic=True)
def distinct_values(d: GraphDraw, x: Value) -> Value:
    found = d.results(cast(d, x, np.int64), op="Unique", outputs=d.pick(1, 3, 4), sorted=d.flag())
    return cast(d, d.pick(*found), np.float32)
