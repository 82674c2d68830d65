"""Steps with branches, loops and sequences. Their bodies are grown from other steps."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import GraphDraw, Value, require
from tmpatch_passes.recipes.graphs.growth import grown, step
from tmpatch_passes.recipes.graphs.sizes import any_axis, cast, dim, formula, scalar_dim


def _condition(d: GraphDraw, x: Value) -> Value:
    kind = d.pick("input", "data", *["size"] * 2 * bool(d.sizes(x)))
    if kind == "input":
        return d.feed(d.pick([], [1]), bool)
    if kind == "size":
        size = formula(d, scalar_dim(d, x, any_axis(d, x)))
        return (
            d.apply(d.pick("Equal", "Greater", "Less"), size, d.integer(1, 3))
            if d.chance(0.8)
            else cast(d, size, bool)
        )
    total = d.apply("ReduceSum", x, keepdims=0)
    d.computed(total)
    return d.apply("Greater", total, 0.05)


def _trip_count(d: GraphDraw, x: Value) -> Value:
    if d.sizes(x) and d.chance():
        count = formula(d, scalar_dim(d, x, any_axis(d, x)))
        require(all(0 <= n <= 8 for n in d.computed(count)))
        return count
    return d.constant(d.integer(1, 3)) if d.is_static or d.chance(0.6) else d.feed([], np.int64, 0, 3)


def _branch(d: GraphDraw, x: Value, same: str) -> Value:
    condition = _condition(d, x)
    then, otherwise = (
        d.subgraph(lambda: [grown(d, x, same=same) if d.chance(0.85) else x]) for _ in range(2)
    )
    return d.apply("If", condition, then_branch=then, else_branch=otherwise)


@step(2, keeps_shape=True)
def branch(d: GraphDraw, x: Value) -> Value:
    return _branch(d, x, "shape")


@step(2, is_dynamic=True)
def branch_to_other_sizes(d: GraphDraw, x: Value) -> Value:
    return _branch(d, x, "rank")


@step(0.7, ranks=(2, 4))
def squeeze_if_one(d: GraphDraw, x: Value) -> Value:
    """PyTorch's `x.squeeze(axis)`, and an op after it that makes one rank of the two."""
    axis = any_axis(d, x)
    y = d.apply(
        "If",
        d.apply("Equal", dim(d, x, axis), [1]),
        then_branch=d.guarded(lambda: d.apply("Squeeze", x, axes=[axis])),
        else_branch=d.guarded(lambda: d.apply("Identity", x)),
    )
    return d.apply("Reshape", d.apply("Relu", y), d.apply("Shape", x)) if d.chance() else y


@step(0.7, ranks=(1, 4), keeps_shape=True)
def unless_empty(d: GraphDraw, x: Value) -> Value:
    """What holds inside the branch, that the axis has an element, does not hold after it."""
    axis = any_axis(d, x)
    first = d.guarded(lambda: d.apply("Sub", x, d.apply("Gather", x, [d.pick(0, -1)], axis=axis)))
    has_some = d.apply("Greater", scalar_dim(d, x, axis), 0)
    return d.apply("If", has_some, then_branch=first, else_branch=d.guarded(lambda: d.apply("Identity", x)))


@step(2, keeps_shape=True)
def loop(d: GraphDraw, x: Value) -> Value:
    stops_early = d.chance(0.3)

    def body(i: Value, go: Value, state: Value) -> list[Value]:
        d.pool.append(state)
        y = grown(d, d.apply("Add", state, cast(d, i, np.float32)) if d.chance(0.4) else state)
        if stops_early:
            go = (
                d.apply("Less", i, 1)
                if d.chance()
                else d.apply("Less", d.apply("ReduceSum", y, keepdims=0), 2.3)
            )
        return [go, y]

    count, go = _trip_count(d, x), True if stops_early or d.chance(0.7) else None
    return d.apply("Loop", count, go, x, body=d.subgraph(body, np.int64(0), np.True_, x))


@step(ranks=(1, 3))
def loop_over_an_axis(d: GraphDraw, x: Value) -> Value:
    """Its results are stacked."""
    axis = any_axis(d, x)
    count = scalar_dim(d, x, axis)
    start = d.apply("ReduceSum", x, axes=[axis], keepdims=0)

    def body(i: Value, go: Value, state: Value) -> list[Value]:
        y = d.apply("Tanh", d.apply("Add", state, d.apply("Gather", x, i, axis=axis)))
        return [go, y, d.apply("Neg", grown(d, y))]

    graph = d.subgraph(body, np.int64(0), np.True_, start)
    return d.pick(*d.results(count, True, start, op="Loop", outputs=2, body=graph))


@step(ranks=(1, 3), is_dynamic=True)
def loop_that_grows(d: GraphDraw, x: Value) -> Value:
    axis = any_axis(d, x)

    def body(i: Value, go: Value, state: Value) -> list[Value]:
        piece = x if d.chance() else d.apply("Slice", state, [-1], [2**31], [axis])
        return [go, d.apply("Concat", state, grown(d, piece), axis=axis)]

    return d.apply(
        "Loop", _trip_count(d, x), True, x, body=d.subgraph(body, np.int64(0), np.True_, x, grows=True)
    )


@step(0.6, ranks=(2, 3))
def scan(d: GraphDraw, x: Value) -> Value:
    require(all(all(size) for size in d.sizes(x)))
    start = d.apply("ReduceMean", x, axes=[0], keepdims=0)

    def body(state: Value, row: Value) -> list[Value]:
        y = grown(d, d.apply("Sub", row, d.apply("Mul", state, 0.5)))
        return [y, d.apply("Neg", y)]

    graph = d.subgraph(body, start, start)
    backwards = d.maybe([1], 0.3)
    return d.pick(
        *d.results(
            start, x, op="Scan", outputs=2, body=graph, num_scan_inputs=1, scan_input_directions=backwards
        )
    )


@step(0.7, ranks=(1, 3))
def through_a_sequence(d: GraphDraw, x: Value) -> Value:
    axis = any_axis(d, x)
    if d.chance():
        pieces = d.apply("SplitToSequence", x, axis=axis, keepdims=d.flag())
    else:
        other = grown(d, x)
        pieces = d.apply("SequenceInsert", d.apply("SequenceConstruct", x), other)
    if d.chance(0.4):
        return d.apply("SequenceAt", pieces, d.pick(0, -1))
    return d.apply("ConcatFromSequence", pieces, axis=0, new_axis=d.flag())
