"""Steps that tempt a compiler: what folds to a constant, what fuses into a gather, and the ends of a type's range."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import GraphDraw, Value, require
from tmpatch_passes.recipes.graphs.growth import partner, step, width
from tmpatch_passes.recipes.graphs.sizes import END, any_axis, cast


def _equal_elements(d: GraphDraw, x: Value) -> Value:
    """In the shape of `x`, spelt so that only a folder sees it."""
    kind = d.pick("times zero", "or true", "same", "fill", "table")
    if kind == "fill":
        return d.apply("Add", d.apply("ConstantOfShape", d.apply("Shape", x)), 1.5)
    if kind == "table":
        return d.apply("Gather", np.full(3, 2, np.float32), d.feed(d.sizes(x), np.int64, 0, 2))
    if kind == "or true":
        return cast(d, d.apply("Or", d.feed(d.sizes(x), bool), np.bool_(True)), np.float32)
    ids = d.feed(d.sizes(x), np.int64)
    return cast(
        d,
        d.apply("Equal", ids, ids) if kind == "same" else d.apply("Add", d.apply("Mul", ids, 0), 1),
        np.float32,
    )


@step(1.5, ranks=(1, 4))
def sum_of_equal_elements(d: GraphDraw, x: Value) -> Value:
    same, axis = _equal_elements(d, x), any_axis(d, x)
    if d.chance(0.3):
        same = d.apply("Slice", same, [0], [END], [axis], [2])
    if d.chance(0.25):
        return d.apply("Add", x, d.apply("ReduceMax", d.apply("Softmax", same, axis=axis), axes=[axis]))
    return d.apply("Add", x, d.apply(d.pick("ReduceSum", "ReduceSum", "ReduceL2"), same, axes=[axis]))


def _widened(d: GraphDraw, x: Value) -> Value:
    """Of a narrower tensor and of each element's position, so that it is cheap to compute again."""
    sizes = d.sizes(x)
    narrow = cast(d, d.feed(sizes, d.pick(bool, bool, np.int8, np.float16)), np.float32)
    if d.chance(0.4):
        return d.apply("Trilu", narrow, upper=d.flag())
    return d.apply(
        "Mul", d.apply("Gather", d.weights(5, width(d, x)), d.feed(sizes[:-1], np.int64, 0, 4)), narrow
    )


@step(2, ranks=(3, 4))
def gather_behind_a_permutation(d: GraphDraw, x: Value) -> Value:
    rank = len(d.sizes(x))
    y = d.apply("Transpose", _widened(d, x) if d.chance(0.8) else x, perm=d.sample(rank, rank))
    axis, kind = any_axis(d, y), d.pick("gather", "gather", "resize", "reverse")
    if kind == "reverse":
        return d.apply("Slice", y, [-1], [-END], [axis], [-1])
    require(all(map(all, d.sizes(y))))
    if kind == "gather":
        return d.apply("Gather", y, d.indices([3], min(d.sizes(y)[axis]), np.int64), axis=axis)
    scales = np.array([1, 1, *[2] * (rank - 2)], np.float32)
    region = None if d.opset >= 13 else np.zeros(0, np.float32)
    return d.apply("Resize", y, region, scales, mode=d.pick("nearest", "linear"))


@step(ranks=(3, 3))
def rows_by_expanded_indices(d: GraphDraw, x: Value) -> Value:
    batch, rows, _ = d.sizes(x)
    indices = d.apply(
        "Unsqueeze", d.feed([batch, d.free_size()], np.int64, 0, max(min(rows), 1) - 1), axes=[2]
    )
    return d.apply("GatherElements", x, d.apply("Expand", indices, [1, 1, width(d, x)]), axis=1)


@step(keeps_shape=True)
def large_angles(d: GraphDraw, x: Value) -> Value:
    """They are inputs, since the sine of a computed one would hang on its last bit."""
    reach = d.pick(300.0, 1e5, 1e9, 1e30)
    return d.apply("Add", x, d.apply(d.pick("Sin", "Cos"), d.feed(d.sizes(x), np.float32, -reach, reach)))


@step(keeps_shape=True)
def float16_chain(d: GraphDraw, x: Value) -> Value:
    """Its values are exact in float16, so the answer does not hang on where a runtime rounds."""
    a, b = (cast(d, d.feed(d.sizes(x), np.int32, -4, 4), np.float16) for _ in range(2))
    for _ in range(d.integer(2, 3)):
        a = d.apply(d.pick("Add", "Sub", "Mul", "Max"), a, d.pick(b, np.float16(0.5)))
    return d.apply("Add", x, cast(d, a, np.float32))


@step(1.5, ranks=(1, 4))
def wide_layers(d: GraphDraw, x: Value) -> Value:
    """Wider than a tile, and mostly no multiple of one."""
    inner, hidden = width(d, x), d.pick(17, 32, 33, 48, 65, 100)
    if len(d.sizes(x)) == 4 and d.chance():
        require(all(map(all, d.sizes(x)[2:])))
        channels = width(d, x, 1)
        y = d.apply("Relu", d.apply("Conv", x, d.weights(hidden, channels, 1, 1), d.weights(hidden)))
        return d.apply("Conv", y, d.weights(d.pick(3, 16), hidden, 3, 3, low=-0.1, high=0.1), pads=[1] * 4)
    y = d.apply(d.pick("Relu", "Tanh"), d.apply("MatMul", x, d.weights(inner, hidden)))
    if len(d.sizes(y)) > 1 and d.opset >= 14 and d.chance(0.3):
        y = d.apply("Trilu", y)
    y = d.apply("MatMul", y, d.weights(hidden, inner, low=-0.2, high=0.2))
    return d.apply("Add", y, partner(d, y)) if d.chance() else y
