"""Steps that compute with a tensor's sizes, as exporters do, and use the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import GraphDraw, Value, fixed, type_code
from tmpatch_passes.recipes.graphs.growth import step

END = 2**63 - 1


def cast(d: GraphDraw, x: Value, dtype: Any) -> Value:
    return d.apply("Cast", x, to=type_code(dtype))


def any_axis(d: GraphDraw, x: Value) -> int:
    return d.axis(len(d.sizes(x)))


def scalar_dim(d: GraphDraw, x: Value, axis: int) -> Value:
    return d.apply("Gather", d.apply("Shape", x), axis, axis=d.maybe(0))


def dim(d: GraphDraw, x: Value, axis: int) -> Value:
    """One size, as a vector of one element."""
    axis %= len(d.sizes(x))
    way = d.pick("scalar", "gather", "slice", *["shape"] * 3 * (d.opset >= 15))
    if way == "scalar":
        return d.apply("Unsqueeze", scalar_dim(d, x, axis), axes=[0])
    if way == "shape":
        return d.apply("Shape", x, start=axis, end=axis + 1)
    measured = d.apply("Shape", x)
    return (
        d.apply("Gather", measured, [axis])
        if way == "gather"
        else d.apply("Slice", measured, [axis], [axis + 1])
    )


def shape_of(d: GraphDraw, *parts: Value | int) -> Value:
    if not any(isinstance(part, Value) for part in parts):
        return d.constant(np.array(parts, np.int64))
    return d.apply("Concat", *(part if isinstance(part, Value) else [part] for part in parts), axis=0)


def traced_dim(d: GraphDraw, x: Value, axis: int) -> Value | int:
    """A number where tracing would have folded it."""
    size = fixed(d.sizes(x)[axis])
    return size if size and d.chance(0.75) else dim(d, x, axis)


def formula(d: GraphDraw, size: Value) -> Value:
    """Some arithmetic on a size, of the same shape."""
    for _ in range(d.pick(0, 1, 1, 1, 2)):
        kind, k = (
            d.pick("plain", "plain", "plain", "cast", "float", "round up", "choose", "other"),
            d.integer(1, 3),
        )
        if kind == "plain":
            size = d.apply(d.pick("Add", "Sub", "Mul", "Div", "Div", "Mod", "Min", "Max"), size, k)
        elif kind == "cast":
            between = d.pick(np.int32, np.int32, np.float32, np.float16, bool, np.uint8, np.int8)
            wide = d.apply("Mul", size, 100) if between in (np.uint8, np.int8) else size
            size = cast(d, cast(d, wide, between), np.int64)
            size = size if wide is size or between not in (np.uint8, np.int8) else d.apply("Mod", size, 7)
        elif kind == "float":
            scaled = d.apply(d.pick("Mul", "Div"), cast(d, size, np.float32), d.pick(0.5, 2.0, 0.25, 4.0))
            size = cast(d, d.apply(d.pick("Floor", "Ceil", "Identity"), scaled), np.int64)
        elif kind == "round up":
            rest = cast(d, cast(d, d.apply("Mod", size, k + 1), bool), np.int64)
            size = d.apply("Add", d.apply("Div", size, k + 1), rest)
        elif kind == "choose":
            size = d.apply(
                "Where", d.apply(d.pick("Less", "Equal", "Greater"), size, k), d.integer(0, 2), size
            )
        else:
            other = d.pick(*d.pool)
            measured = scalar_dim(d, other, any_axis(d, other)) if d.sizes(other) else d.apply("Size", other)
            size = d.apply(d.pick("Add", "Sub", "Min", "Max"), size, measured)
    return size


@step(3, ranks=(1, 5))
def slice_by_size(d: GraphDraw, x: Value) -> Value:
    axis = any_axis(d, x)
    bound = formula(d, dim(d, x, axis))
    if d.chance(0.2):
        bound = d.apply("Neg", bound)
    if d.chance(0.25):
        halves = d.apply("Slice", x, bound, [END], [axis]), d.apply("Slice", x, [0], bound, [axis])
        return d.apply("Concat", *halves, axis=axis)
    return d.apply(
        "Slice", x, *d.pick(([0], bound), ([0], bound), (bound, [END]), ([1], bound)), [axis], d.maybe([1])
    )


@step(1.5, ranks=(1, 4))
def pad_by_size(d: GraphDraw, x: Value) -> Value:
    rank, axis = len(d.sizes(x)), any_axis(d, x)
    size = dim(d, x, axis)
    amount = d.apply("Mod", d.apply("Neg", size), d.pick(2, 4)) if d.chance() else formula(d, size)
    place = axis % rank + d.pick(0, rank)
    parts = [[0] * place, amount, [0] * (2 * rank - place - 1)]
    y = d.apply("Pad", x, d.apply("Concat", *filter(None, parts), axis=0), d.maybe(0.5))
    return d.apply("Slice", d.apply("Tanh", y), [0], size, [axis]) if d.chance(0.3) else y


@step(3, ranks=(2, 5))
def merge_axes(d: GraphDraw, x: Value) -> Value:
    rank = len(d.sizes(x))
    at = d.integer(0, rank - 2)
    merged = -1 if d.chance() else d.apply("Mul", dim(d, x, at), dim(d, x, at + 1))
    before = [0 if d.chance(0.3) else traced_dim(d, x, axis) for axis in range(at)]
    target = shape_of(d, *before, merged, *(traced_dim(d, x, axis) for axis in range(at + 2, rank)))
    y = d.apply("Reshape", x, target, allowzero=None if 0 in before else d.flag())
    return (
        d.apply("Reshape", d.apply(d.pick("Relu", "Softmax"), y), d.apply("Shape", x)) if d.chance(0.4) else y
    )


@step(2, ranks=(1, 4))
def split_axis(d: GraphDraw, x: Value) -> Value:
    sizes = d.sizes(x)
    at, factor = d.integer(0, len(sizes) - 1), d.pick(1, 2, 2)
    at = at if all(n % factor == 0 for n in sizes[at]) else len(sizes) - 1
    rest = -1 if d.chance() else d.apply("Div", dim(d, x, at), factor)
    parts: list[Value | int] = [traced_dim(d, x, axis) for axis in range(len(sizes)) if axis != at]
    parts[at:at] = d.pick([factor, rest], [rest, factor])
    return d.apply("Reshape", x, shape_of(d, *parts), allowzero=d.flag())


@step(1.5, ranks=(1, 4), keeps_shape=True)
def add_positions(d: GraphDraw, x: Value) -> Value:
    rank = len(d.sizes(x))
    axis = d.integer(0, rank - 1)
    size = scalar_dim(d, x, axis)
    if d.chance(0.3):
        start = formula(d, size)
        positions = cast(d, d.apply("Range", start, d.apply("Add", start, size), 1), np.float32)
    elif d.chance(0.3):
        positions = d.apply("Range", 0.0, cast(d, size, np.float32), 1.0)
    elif d.chance():
        positions = d.apply("Gather", d.weights(24), d.apply("Range", 0, size, 1))
    else:
        positions = d.apply("Slice", d.weights(24), [0], d.apply("Unsqueeze", size, axes=[0]))
    if axis < rank - 1:
        positions = d.apply("Unsqueeze", positions, axes=list(range(1, rank - axis)))
    return d.apply(d.pick("Add", "Mul"), x, positions)


@step(ranks=(1, 4))
def gather_a_range(d: GraphDraw, x: Value) -> Value:
    axis = any_axis(d, x)
    size = scalar_dim(d, x, axis)
    bounds = (
        (d.apply("Sub", size, 1), -1, -1) if d.chance(0.3) else (d.pick(0, 1), formula(d, size), d.pick(1, 2))
    )
    return d.apply("Gather", x, d.apply("Range", *bounds), axis=axis)


@step(1.5, ranks=(1, 4))
def join_a_filled_tensor(d: GraphDraw, x: Value) -> Value:
    rank = len(d.sizes(x))
    at = d.integer(0, rank - 1)
    length = formula(d, dim(d, x, at)) if d.chance() else 1
    shape = shape_of(d, *(length if axis == at else traced_dim(d, x, axis) for axis in range(rank)))
    if d.chance():
        filled = d.apply("ConstantOfShape", shape, value=d.maybe(d.tensor(d.values([1], np.float32)), 0.8))
    else:
        filled = d.apply("Expand", d.weights(*[1] * d.integer(0, rank)), shape)
    return d.apply("Concat", *d.pick((x, filled), (filled, x)), axis=at)


@step(1.5, ranks=(1, 4))
def expand_as_pytorch_does(d: GraphDraw, x: Value) -> Value:
    rank = len(d.sizes(x))
    at = d.integer(0, rank)
    length = formula(d, dim(d, x, any_axis(d, x))) if d.chance(0.6) else 2
    wanted = shape_of(d, *[-1] * at, length, *[-1] * (rank - at))
    ones = d.apply("ConstantOfShape", d.apply("Shape", wanted), value=d.tensor(np.ones(1, np.int64)))
    is_free = d.apply("Equal", wanted, d.apply("Mul", ones, -1))
    return d.apply("Expand", d.apply("Unsqueeze", x, axes=[at]), d.apply("Where", is_free, ones, wanted))


@step(0.7, ranks=(1, 4))
def tile_by_size(d: GraphDraw, x: Value) -> Value:
    repeats: list[Value | int] = [1] * len(d.sizes(x))
    repeats[any_axis(d, x)] = formula(d, dim(d, x, any_axis(d, x)))
    return d.apply("Tile", x, shape_of(d, *repeats))


@step(ranks=(1, 5), keeps_shape=True)
def scale_by_size(d: GraphDraw, x: Value) -> Value:
    if d.chance(0.3):
        size = d.apply("Size", x) if d.chance() else d.apply("ReduceProd", d.apply("Shape", x), keepdims=0)
    else:
        size = formula(d, scalar_dim(d, x, any_axis(d, x)))
    if d.chance(0.3) and d.is_outermost:
        d.keep(size)
    real = cast(d, size, np.float32)
    return d.apply("Div", x, d.apply("Sqrt", real)) if d.chance() else d.apply("Add", x, real)


@step(0.7, ranks=(1, 4))
def split_by_size(d: GraphDraw, x: Value) -> Value:
    axis = any_axis(d, x)
    size = dim(d, x, axis)
    first = d.apply("Div", d.apply("Add", size, d.pick(0, 1)), 2)
    lengths = shape_of(d, first, d.apply("Sub", size, first))
    return d.pick(*d.results(x, op="Split", outputs=2, axis=axis, split=lengths if d.opset >= 13 else None))


@step(0.7, ranks=(4, 4))
def resize_like_another(d: GraphDraw, x: Value) -> Value:
    other = d.pick(*(value for value in (x, *d.pool) if len(d.sizes(value)) == 4))
    sides = [formula(d, dim(d, other, axis)) for axis in (2, 3)]
    sizes = shape_of(d, d.apply("Slice", d.apply("Shape", x), [0], [2]), *sides)
    nothing = None if d.opset >= 13 else np.zeros(0, np.float32)
    mode = d.pick("half_pixel", "align_corners", "pytorch_half_pixel", "asymmetric")
    return d.apply("Resize", x, nothing, nothing, sizes, mode="linear", coordinate_transformation_mode=mode)
