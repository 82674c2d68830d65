"""The ops that only move elements. Each takes a view, the shape of the result, and the op's other arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tmpatch import Size, ops
from tmpatch_passes.targets.iree_cpu.fusion.expressions import (
    Expression,
    Number,
    as_tensor,
    assembled,
    stored,
    with_axes,
)
from tmpatch_passes.targets.iree_cpu.fusion.views import Factor, View
from tmpatch_passes.targets.iree_cpu.kernels.launch import Result, TooManyArguments

Shape = Sequence[Size]


def permuted(x: View, order: Sequence[int]) -> View:
    x, axes = with_axes(x)
    return x.with_axes([axes[axis] for axis in order], [x.shape[axis] for axis in order])


def sliced(x: View, axis: int, start: Size, length: Size, step: int = 1) -> View:
    x, axes = with_axes(x, axis)
    stride = axes[axis][0].stride if axes[axis] else 0
    axes[axis] = [Factor(length, stride * step)]
    return x.with_axes(axes, [*x.shape[:axis], length, *x.shape[axis + 1 :]], start * stride)


def broadcast(x: View, shape: Shape) -> View:
    x, axes = with_axes(x.reshaped([1] * (len(shape) - len(x.shape)) + list(x.shape)))
    return x.with_axes([axis or [Factor(size, 0)] for axis, size in zip(axes, shape)], shape)


def gathered(x: View, axis: int, indices: View) -> View:
    x, axes = with_axes(x, axis)
    count, stride = ops.product(indices.shape), axes[axis][0].stride if axes[axis] else 0
    axes[axis] = [Factor(count, stride, None if stride == 0 else as_tensor(indices))]
    return x.with_axes(axes, [*x.shape[:axis], count, *x.shape[axis + 1 :]])


def relabelled(x: View, shape: Shape) -> View:
    """Under other formulas for the same sizes."""
    axes = x.axes()
    if tuple(shape) == x.shape or axes is None or x.is_dense:
        return x.reshaped(shape)
    return x.with_axes(
        [[axis[0]._replace(size=n)] if len(axis) == 1 else axis for axis, n in zip(axes, shape)], shape
    )


MOVES: dict[str, Callable[..., View]] = {
    "aten.permute": lambda x, _, order: permuted(x, order),
    "aten.slice.Tensor": lambda x, shape, axis, start, _, step: sliced(x, axis, start, shape[axis], step),
    "aten.flip": lambda x, shape, axes: sliced(x, axes[0], shape[axes[0]] - 1, shape[axes[0]], -1),
    "aten.broadcast_to": lambda x, shape, _: broadcast(x, shape),
    "aten.index_select": lambda x, _, axis, indices: gathered(x, axis, indices),
    "aten.index.Tensor_hacked_twin": lambda x, shape, indices: gathered(x, 0, indices[0]).reshaped(shape),
    "tensor_static_info_cast": relabelled,
}


def joined(parts: Sequence[Expression], axis: int, result: Result) -> View:
    """Too many parts for one kernel are joined in halves."""
    placed = []
    start: Size = 0
    for x in parts:
        placed.append((x, sliced(_places(result), axis, start, x.shape[axis])))
        start += x.shape[axis]
    try:
        return View.of(assembled(result, placed))
    except TooManyArguments:
        if len(parts) <= 2:
            return joined([Expression.of(View.of(stored(x))) for x in parts], axis, result)
    halves = []
    for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :]):
        shape = [*result.shape[:axis], sum(x.shape[axis] for x in half), *result.shape[axis + 1 :]]
        halves.append(Expression.of(joined(half, axis, replace(result, shape=shape))))
    return joined(halves, axis, result)


def padded(x: Expression, amounts: Sequence[int], value: float) -> Expression:
    """One axis at a time. `amounts` are as torch has them, the last axis first."""
    fill = Expression.of(Number(value, x.dtype))
    for axis, before, after in zip(reversed(range(len(x.shape))), amounts[::2], amounts[1::2]):
        if before or after:
            outer, length, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            parts = [fill.reshaped([*outer, before, *inner]), x, fill.reshaped([*outer, after, *inner])]
            result = Result([*outer, before + length + after, *inner], x.dtype)
            x = Expression.of(joined([each for each in parts if each.shape[axis] != 0], axis, result))
    return x


def _places(result: Result) -> View:
    return View(None, 0, (Factor(ops.product(result.shape), 1),), tuple(result.shape), result.dtype)
