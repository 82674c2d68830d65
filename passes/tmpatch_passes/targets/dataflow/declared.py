"""Operands that give a result's shape must be constants. Where one is not, the model's declared result may stand in."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from tmpatch import Dim, NotApplicable, Size, Tensor, ops
from tmpatch.graph import dim, trace
from tmpatch.graph.node import Node
from tmpatch.rewrite.dispatch import apply_rule, assume
from tmpatch_passes.lib import loops
from tmpatch_passes.lib.axes import axis_flags, for_axis
from tmpatch_passes.targets.dataflow.target import dataflow
from tmpatch_passes.targets.linalg.common import are_constant

_Rule = Callable[[Node], Any]

_Values = Callable[[Node, list[int]], list[int] | None]


def _whole(node: Node, shape: list[int]) -> list[int] | None:
    return None if {"axes", "keep_aspect_ratio_policy"} & node.attributes.keys() else shape


def _on_axis(default: int) -> _Values:
    return lambda node, shape: _on_axes(shape, [node.attributes.get("axis", default)])


def _on_axes(shape: list[int], axes: Sequence[int]) -> list[int] | None:
    return [shape[axis] for axis in axes] if all(-len(shape) <= axis < len(shape) for axis in axes) else None


def _repeats(node: Node, shape: list[int]) -> list[int] | None:
    x = node.inputs[0]
    fits = x.is_static and 0 not in x.shape and len(shape) == x.rank and len(node.inputs) == 2
    return [new // old for new, old in zip(shape, x.shape)] if fits else None


# For each op, which input gives the shape of its result, and how to get that input back from the shape.
_OPERANDS: dict[str, tuple[int, _Values]] = {
    "AffineGrid": (1, lambda _, shape: [shape[0], 1, *shape[1:-1]]),
    "CenterCropPad": (1, lambda node, shape: _on_axes(shape, node.attributes.get("axes", range(len(shape))))),
    "Col2Im": (1, lambda _, shape: shape[2:]),
    "ConstantOfShape": (0, _whole),
    "Expand": (1, _whole),
    "MaxUnpool": (2, _whole),
    "MelWeightMatrix": (0, lambda _, shape: shape[1:]),
    "OneHot": (1, _on_axis(-1)),
    "Resize": (3, _whole),
    "Tile": (1, _repeats),
    "TopK": (1, _on_axis(-1)),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], (0, _whole)),
}
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_RUNNING = ("CumSum", "CumProd")
_MOST_CANDIDATES = 20
_MOST_PAIRS = 1 << 24


@dataclass
class _Count:
    """How many boxes the NonMaxSuppression in hand is declared to select, and whether it does."""

    declared: int
    is_true: Tensor | None = None


_count: ContextVar[_Count | None] = ContextVar("tmpatch_declared_count", default=None)


@dataflow.spells(apply_rule)
def with_declared_shape(node: Node, rule: _Rule) -> Any:
    if node.domain or not node.outputs or not all(isinstance(x, Tensor | None) for x in node.inputs):
        return rule(node)
    if node.op in _RUNNING and node.inputs[0].rank and _is_data(node, 1):
        return _on_chosen_axis(node, rule)
    shapes = [each.shape if each.is_tensor else None for each in node.outputs]
    if node.op == "NonMaxSuppression" and shapes[0] and shapes[0][0]:
        return _with_declared_count(node, rule, shapes[0][0])
    static = [
        [n for n in shape if n is not None] for shape in shapes if shape is not None and None not in shape
    ]
    result = _stand_in(node, rule, static) if len(static) == len(shapes) else None
    if result is None:
        return rule(node)
    trace.frame().note_respelt("an op with sizes read from a tensor", 1)
    assume(f"its result has the declared shape {static[0]}")
    return result


def _on_chosen_axis(node: Node, rule: _Rule) -> Tensor:
    """The shape is the same on every axis, so the operand selects among their results."""
    x, axis = node.inputs[0], node.inputs[1].reshape([])
    result: Tensor = _given(node, rule, 1, [0])
    for each in range(1, x.rank):
        is_meant = ops.equal(axis, each) | ops.equal(axis, each - x.rank)
        result = ops.where(is_meant, _given(node, rule, 1, [each]), result)
    return result


def _with_declared_count(node: Node, rule: _Rule, declared: int) -> Tensor:
    """NonZero and Unique get no such treatment: their declared counts are often false, and no value could say so."""
    count = _Count(declared)
    token = _count.set(count)
    try:
        selected: Tensor = rule(node)
    finally:
        _count.reset(token)
    if count.is_true is None:
        return selected
    assume(f"it selects {declared} boxes, as its result is declared to; if not, every index is -1")
    return ops.where(count.is_true, selected, -1)


@dataflow.spells(loops.enough)
def enough(turns: Size) -> Size:
    return turns if (count := _count.get()) is None else min(dim.bounds(turns)[1], count.declared + 1)


@dataflow.spells(ops.flatnonzero)
def flatnonzero(mask: Tensor) -> Tensor:
    """The index of the nth true element is how many elements have fewer than n up to them."""
    count, size = _count.get(), mask.size
    if count is None or not isinstance(size, int) or not 0 < count.declared * size <= _MOST_PAIRS:
        raise NotApplicable
    so_far = ops.cumsum(mask.reshape([size]).to(ops.I32), 0)
    count.is_true = ops.equal(so_far[-1], count.declared)
    indices = (so_far <= ops.arange(count.declared, ops.I32)[:, None]).to(ops.I32).sum(1)
    return ops.minimum(indices, size - 1).to(ops.I64)


def _is_data(node: Node, place: int) -> bool:
    """A declared size that contradicts a dynamic dim is more likely a relic of the export."""
    x = node.inputs[place] if place < len(node.inputs) else None
    if x is None or x.is_constant or x.rank > 1:
        return False
    return x.known is None or any(isinstance(n, Dim) and not n.is_of_sizes for n in x.known.flat)


def _given(node: Node, rule: _Rule, place: int, values: list[int]) -> Any:
    return rule(replace(node, inputs=[*node.inputs[:place], ops.constant(values), *node.inputs[place + 1 :]]))


def _stand_in(node: Node, rule: _Rule, shapes: list[list[int]]) -> Any:
    """The results, if an operand that is data decides their shapes, and the declared ones can take its place."""
    place, values = _OPERANDS.get(node.op, (1, None))
    places = {"Range": (0, 1, 2), "Slice": (1, 2)}.get(node.op, (place,))
    if not any(_is_data(node, each) for each in places) or (x := node.inputs[0]) is None:
        return None
    shape = shapes[0]
    # Stock's importer writes `[]` for an unknown rank.
    if not shape and not (node.op.startswith("Reduce") or (node.op in _RESHAPES and x.size == 1)):
        return None
    if node.op in _RESHAPES:
        return x.reshape(shape) if not x.is_static or x.size == ops.product(shape) else None
    if values is not None:
        listed = values(node, shape)
        fits = listed is not None and (node.op == "Expand" or node.inputs[place].size == len(listed))
        return _given(node, rule, place, listed) if listed and fits else None
    if node.op == "Range" and len(shape) == 1:
        start, _, delta = (each.reshape([]).widen() for each in node.inputs)
        return ops.arange(shape[0], start.dtype) * delta + start
    if not x.is_static:
        return None
    if node.op == "Slice" and len(shape) == x.rank:
        return _sliced(shape, *node.inputs)
    if node.op == "Split" and all(len(each) == x.rank for each in shapes):
        return _given(node, rule, 1, [each[x.axis(node.attributes.get("axis", 0))] for each in shapes])
    if node.op.startswith("Reduce") and node.inputs[1].is_static and node.inputs[1].size != 0:
        return _reduced(node, shape, lambda axes: _given(node, rule, 1, axes))
    return None


def _sliced(
    shape: list[int],
    x: Tensor,
    starts: Tensor,
    _ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor | None:
    """A window of the declared size, at a place that only a run shows."""
    if not starts.is_static or not are_constant(axes, steps) or any(map(operator.gt, shape, x.shape)):
        return None
    begins = starts.ints()
    listed = range(len(begins)) if axes is None else axes.ints()
    strides = [1] * len(begins) if steps is None else steps.ints()
    for axis, size in enumerate(x.shape):
        start, step = for_axis(axis, x.rank, listed, begins, 0), for_axis(axis, x.rank, listed, strides, 1)
        start = ops.clip(ops.where(start < 0, start + size, start), 0, max(size - 1, 0))
        if (start, step, shape[axis]) != (0, 1, size):
            x = ops.take(x, ops.clip(ops.arange(shape[axis]) * step + start, 0, max(size - 1, 0)), axis)
    return x


def _reduced(node: Node, shape: list[int], given: Callable[[list[int]], Tensor]) -> Tensor | None:
    """Where several lists of axes give that shape, the operand selects among their results."""
    x, operand = node.inputs[:2]
    keeps = node.attributes.get("keepdims", 1)
    if keeps and len(shape) == x.rank:
        needed = [axis for axis in range(x.rank) if x.shape[axis] != shape[axis]]
        fits = all(shape[axis] == 1 for axis in needed) and (needed or 1 in shape)
        return given(needed or [shape.index(1)]) if fits else None
    candidates = [
        list(axes)
        for axes in itertools.combinations(range(x.rank), max(x.rank - len(shape), 0))
        if axes and [size for axis, size in enumerate(x.shape) if axis not in axes] == shape
    ]
    if keeps or not 0 < len(candidates) <= _MOST_CANDIDATES or operand.size != len(candidates[0]):
        return None
    flags, result = axis_flags(operand, x.rank), given(candidates[0])
    for axes in candidates[1:]:
        result = ops.where(ops.product(flags[axis] for axis in axes), given(axes), result)
    return result
