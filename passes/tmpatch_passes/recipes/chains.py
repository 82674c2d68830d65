"""Short chains of ops, for faults that only show when stock folds or fuses."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tmpatch.testing import Draw, Value, recipe, type_code
from tmpatch_passes.recipes.lib.shapes import refactored

_OPSETS = (9, 11, 13, 14, 17, 18, 21)

Step = tuple[Value, list[int]]


def _unary(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    smooth = ("Relu", "Tanh", "Sigmoid", "Sin") if dtype == np.float32 else ()
    return d.node(x, op=d.pick("Abs", "Neg", "Identity", *smooth)), shape


def _binary(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    other = d.pick(
        x, d.values(d.broadcastable(shape), dtype), np.full(d.broadcastable(shape), d.pick(0, 1, -1), dtype)
    )
    return d.node(
        *d.pick((x, other), (other, x)), op=d.pick("Add", "Sub", "Mul", *["Max", "Min"] * (d.opset >= 12))
    ), shape


def _select(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    a, b = (d.values(d.broadcastable(shape), np.int32) for _ in range(2))
    return d.node(
        d.node(a, b, op=d.pick("Less", "Greater", "Equal")),
        x,
        d.values(d.broadcastable(shape), dtype),
        op="Where",
    ), shape


def _cast(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    between = np.float64 if dtype == np.float32 else d.pick(np.int8, np.uint8, np.int32, bool, np.float32)
    return d.node(d.node(x, op="Cast", to=type_code(between)), op="Cast", to=type_code(dtype)), shape


def _reshape(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    target = refactored(d, shape)
    free = d.integer(0, len(target))
    return d.node(
        x,
        d.constant(np.array([-1 if i == free else n for i, n in enumerate(target)], np.int64)),
        op="Reshape",
    ), target


def _unsqueeze(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    at = d.integer(0, len(shape))
    return d.node(x, op="Unsqueeze", axes=_fixed(d, [at])), [*shape[:at], 1, *shape[at:]]


def _expand(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    target = [2 if n == 1 else n for n in shape] or [3]
    return d.node(x, op="Expand", shape=target), target


def _transpose(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    perm = d.sample(len(shape), len(shape))
    return d.node(x, op="Transpose", perm=perm), [shape[i] for i in perm]


def _reduce(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    at, keep = d.integer(0, len(shape) - 1), d.pick(0, 1)
    op = d.pick("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean" if dtype == np.float32 else "ReduceSum")
    axes = _fixed(d, [at], since=13 if op == "ReduceSum" else 18)
    return d.node(x, op=op, axes=axes, keepdims=keep), shape[:at] + [1] * keep + shape[at + 1 :]


def _slice(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    at = d.integer(0, len(shape) - 1)
    start = d.integer(0, shape[at] - 1)
    y = d.node(
        x, op="Slice", starts=[start], ends=[d.pick(shape[at], 2**63 - 1)], axes=_fixed(d, [at], since=10)
    )
    return y, [*shape[:at], shape[at] - start, *shape[at + 1 :]]


def _concat(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    at = d.integer(0, len(shape) - 1)
    return d.node(x, d.pick(x, d.values(shape, dtype)), op="Concat", axis=at), [
        *shape[:at],
        2 * shape[at],
        *shape[at + 1 :],
    ]


def _gather(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    at, taken = d.integer(0, len(shape) - 1), d.pick([], [1], [2])
    return d.node(x, d.indices(taken, shape[at], np.int64), op="Gather", axis=at), shape[:at] + taken + shape[
        at + 1 :
    ]


def _matmul(d: Draw, x: Value, shape: list[int], dtype: Any) -> Step:
    width = d.integer(1, 3)
    return d.node(x, d.values([shape[-1], width], dtype, -1, 1), op="MatMul"), [*shape[:-1], width]


def _fixed(d: Draw, axes: list[int], since: int = 13) -> Any:
    """Axes as a constant, from the opset at which they are an operand."""
    return d.constant(axes) if d.opset >= since else axes


_ANY_RANK: tuple[Callable[..., Step], ...] = (
    _unary,
    _binary,
    _binary,
    _select,
    _cast,
    _reshape,
    _unsqueeze,
    _expand,
)

_WITH_AXES: tuple[Callable[..., Step], ...] = (_transpose, _reduce, _slice, _concat, _gather, _matmul)


@recipe("Chain", versions=_OPSETS)
def chain(d: Draw) -> None:
    shape, dtype = d.shape(0, 4, empty=False), d.pick(np.float32, np.float32, np.int64, np.int32)
    x = (d.constant if d.chance(0.15) else d.input)(d.values(shape, dtype))
    for _ in range(d.integer(2, 5)):
        x, shape = d.pick(*_ANY_RANK, *(_WITH_AXES if shape else ()))(d, x, shape, dtype)
        if d.chance(0.1):
            d.keep(x)


@recipe("ShapeChain", versions=_OPSETS[1:])
def shape_chain(d: Draw) -> None:
    """Compute a shape from another tensor's, as exporters do, and use it."""
    shape = d.shape(2, 4, empty=False)
    x = d.input(d.values(shape, np.float32))
    measured = d.node(x, op="Shape")

    def dim(axis: int) -> Value:
        """One dim, as a vector of one element."""
        if d.chance():
            scalar = d.node(measured, d.constant(d.signed(axis, len(shape))), op="Gather")
            return d.node(scalar, op="Unsqueeze", axes=_fixed(d, [0]))
        if d.opset >= 15 and d.chance():
            return d.node(x, op="Shape", start=axis, end=axis + 1)
        size = d.node(measured, d.constant([axis]), d.constant([axis + 1]), op="Slice")
        return d.pick(
            lambda: size,
            lambda: d.node(
                d.node(size, op="Cast", to=type_code(d.pick(np.int32, np.float32))),
                op="Cast",
                to=type_code(np.int64),
            ),
        )()

    def joined(*dims: Value) -> Value:
        return d.node(*dims, op="Concat", axis=0)

    use = d.pick("merge", "permute", "expand", "fill", "range", "halve", "arithmetic", "pad")
    if use == "merge":
        merged = d.node(dim(0), dim(1), op="Mul") if d.chance() else d.constant([-1])
        y = d.node(x, joined(merged, *map(dim, range(2, len(shape)))), op="Reshape")
        d.keep(y)
        d.node(d.node(y, op="Relu"), measured, op="Reshape")
    elif use == "permute":
        order = d.sample(len(shape), len(shape))
        d.node(x, joined(*map(dim, order[:-1]), d.constant([d.pick(-1, shape[order[-1]])])), op="Reshape")
    elif use == "expand":  # PyTorch's expand(-1, ...)
        wanted = joined(*map(dim, range(len(shape) - 1)), d.constant([-1]))
        ones = d.node(d.node(wanted, op="Shape"), op="ConstantOfShape", value=d.tensor(np.ones(1, np.int64)))
        free = d.node(wanted, d.node(ones, d.constant(-1), op="Mul"), op="Equal")
        expanded = d.node(
            d.values(shape[-1:], np.float32), d.node(free, ones, wanted, op="Where"), op="Expand"
        )
        d.node(x, expanded, op="Add")
    elif use == "fill":
        filled = d.node(
            joined(*map(dim, range(len(shape) - 1)), d.constant([1])),
            op="ConstantOfShape",
            value=d.tensor(d.values([1], np.float32)),
        )
        d.node(x, filled, op=d.pick("Add", "Concat"), axis=-1)
    elif use == "range":
        positions = d.node(
            d.constant(0), d.node(measured, d.constant(-1), op="Gather"), d.constant(1), op="Range"
        )
        d.node(x, d.node(positions, op="Cast", to=type_code(np.float32)), op="Mul")
    elif use == "halve":
        half = d.node(d.node(dim(1), d.constant([1]), op="Add"), d.constant([2]), op="Div")
        first = d.node(x, d.constant([0]), half, d.constant([1]), op="Slice")
        d.node(d.node(x, half, dim(1), d.constant([1]), op="Slice"), first, op="Concat", axis=1)
    elif use == "pad":
        missing = d.node(d.node(dim(0), op="Neg"), d.constant([4]), op="Mod")
        d.node(x, joined(d.constant([0] * len(shape)), missing, d.constant([0] * (len(shape) - 1))), op="Pad")
    else:
        offset = d.node(measured, d.constant(d.integer(0, math.prod(shape))), op="Sub")
        d.node(offset, d.constant(d.pick(2, -3)), op=d.pick("Div", "Mod", "Mul", "Less", "Equal"))
        d.node(measured, op="ReduceProd", keepdims=d.flag())
