"""Operands that give a result's shape must be constants. Where one is not, the model's declared result may stand in."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from tmpatch import Dim, NotApplicable, Size, Tensor, ops
from tmpatch.ir import dim, trace
from tmpatch.ir.node import Node
from tmpatch.rewrite.dispatch import apply_rule, assume
from tmpatch_passes.lib import loops
from tmpatch_passes.lib.axes import axis_flags
from tmpatch_passes.targets.dataflow.target import dataflow

_Rule = Callable[[Node], Any]

# For each op, which input is its result's shape.
_SHAPES = {"ConstantOfShape": 0, "Expand": 1, "MaxUnpool": 2, "Resize": 3}
# The ops whose first input is one size of their result, and which.
_LENGTHS = {"BlackmanWindow": 0, "HammingWindow": 0, "HannWindow": 0, "MelWeightMatrix": 1}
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
    shape = node.outputs[0].shape if node.outputs and node.outputs[0].is_tensor and not node.domain else None
    if node.op == "NonMaxSuppression" and shape and shape[0]:
        return _with_declared_count(node, rule, shape[0])
    place = 0 if node.op in _LENGTHS else _SHAPES.get(node.op, 1)
    operand = node.inputs[place] if place < len(node.inputs) else None
    if shape is None or None in shape or not _is_data(operand):
        return rule(node)
    result = _stand_in(node, rule, [size for size in shape if size is not None], place)
    if result is None:
        return rule(node)
    assume(f"its result has the declared shape {list(shape)}")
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


def _is_data(x: Any) -> bool:
    """A declared size that contradicts a dynamic dim is more likely a relic of the export."""
    if not isinstance(x, Tensor) or x.is_constant or not x.dtype.is_integer or x.rank > 1:
        return False
    return x.known is None or any(isinstance(n, Dim) and not n.is_of_sizes for n in x.known.flat)


def _stand_in(node: Node, rule: _Rule, shape: list[int], place: int) -> Any:
    def given(values: list[int]) -> Any:
        trace.frame().note_respelt("an op with sizes read from a tensor", 1)
        return rule(
            replace(node, inputs=[*node.inputs[:place], ops.constant(values), *node.inputs[place + 1 :]])
        )

    x = node.inputs[0]
    # Stock's importer writes `[]` for an unknown rank.
    if not shape and not (node.op.startswith("Reduce") or x.size == 1):
        return None
    if node.op in ("Reshape", "Squeeze", "Unsqueeze"):
        return x.reshape(shape) if not x.is_static or x.size == ops.product(shape) else None
    if node.op in _LENGTHS:
        return given(shape[_LENGTHS[node.op] :][:1]) if shape else None
    if node.op in _SHAPES:
        is_whole = not {"axes", "keep_aspect_ratio_policy"} & node.attributes.keys()
        return (
            given(shape)
            if is_whole and (node.op == "Expand" or node.inputs[place].size == len(shape))
            else None
        )
    if not x.is_static or (0 in x.shape and not node.op.startswith("Reduce")):
        return None
    if node.op == "Tile" and len(shape) == x.rank:
        return given([new // old for new, old in zip(shape, x.shape)])
    if node.op == "TopK" and len(shape) == x.rank:
        return given([shape[x.axis(node.attributes.get("axis", -1))]])
    if node.op.startswith("Reduce") and node.inputs[1].is_static and node.inputs[1].size != 0:
        return _reduced(node, shape, given)
    return None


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
