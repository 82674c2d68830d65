"""Operands that give a result's shape must be constants. Where one is not, the model's declared result may stand in."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tmpatch import Declared, Dim, NotApplicable, Tensor, ops
from tmpatch_passes.lib.axes import axis_flags, for_axis
from tmpatch_passes.lib.suppression import suppress
from tmpatch_passes.targets.dataflow.target import dataflow
from tmpatch_passes.targets.linalg.common import are_constant

_Rule = Callable[..., Any]
_Outputs = Sequence[Declared]

_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
_MOST_CANDIDATES = 20
_MOST_PAIRS = 1 << 24


def _is_data(x: Tensor | None) -> bool:
    """A declared size that contradicts a dynamic dim is more likely a relic of the export."""
    if not isinstance(x, Tensor) or x.is_constant or x.rank > 1:
        return False
    return x.known is None or any(isinstance(n, Dim) and not n.is_of_sizes for n in x.known.flat)


def _declared(output: Declared, *deciding: Tensor | None, may_be_scalar: bool = False) -> list[int]:
    """The shape, if it is static and data decides it. Stock's importer writes `[]` for an unknown rank."""
    shape = output.shape if output.is_tensor else None
    if not any(map(_is_data, deciding)) or shape is None or None in shape or not (shape or may_be_scalar):
        raise NotApplicable
    return [size for size in shape if size is not None]


def _assumed(result: Any, shape: list[int]) -> Any:
    ops.assume(f"its result has the declared shape {shape}")
    return result


def _on_axes(shape: list[int], axes: Sequence[int]) -> list[int]:
    if not all(-len(shape) <= axis < len(shape) for axis in axes):
        raise NotApplicable
    return [shape[axis] for axis in axes]


def _whole(shape: list[int], **attributes: Any) -> list[int]:
    if {"axes", "keep_aspect_ratio_policy"} & attributes.keys():
        raise NotApplicable
    return shape


def _with_operand(
    place: int,
    values: Callable[..., list[int]],
    *inputs: Any,
    rule: _Rule,
    outputs: _Outputs,
    **attributes: Any,
) -> Any:
    operand = inputs[place] if place < len(inputs) else None
    shape = _declared(outputs[0], operand)
    listed = values(shape, **attributes)
    if operand is None or not listed or operand.size != len(listed):
        raise NotApplicable
    return _assumed(rule(*inputs[:place], ops.constant(listed), *inputs[place + 1 :]), shape)


# For each op, which input gives the shape of its result, and how to get that input back from the shape.
_OPERANDS: dict[str, tuple[int, Callable[..., list[int]]]] = {
    "AffineGrid": (1, lambda shape, **_: [shape[0], 1, *shape[1:-1]]),
    "CenterCropPad": (1, lambda shape, axes=None: _on_axes(shape, axes or range(len(shape)))),
    "Col2Im": (1, lambda shape, **_: shape[2:]),
    "ConstantOfShape": (0, _whole),
    "MaxUnpool": (2, _whole),
    "MelWeightMatrix": (0, lambda shape, **_: shape[1:]),
    "Resize": (3, _whole),
    **dict.fromkeys(["OneHot", "TopK"], (1, lambda shape, axis=-1, **_: _on_axes(shape, [axis]))),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], (0, _whole)),
}
for _op, (_place, _values) in _OPERANDS.items():
    dataflow.spells(f"onnx.{_op}")(functools.partial(_with_operand, _place, _values))


@dataflow.spells("onnx.Expand")
def expand(x: Tensor, sizes: Tensor, *, rule: _Rule, outputs: _Outputs) -> Any:
    shape = _declared(outputs[0], sizes)
    return _assumed(rule(x, ops.constant(shape)), shape)


@dataflow.spells("onnx.Tile")
def tile(x: Tensor, repeats: Tensor, axis: Tensor | None = None, *, rule: _Rule, outputs: _Outputs) -> Any:
    shape = _declared(outputs[0], repeats)
    if axis is not None or not x.is_static or 0 in x.shape or not len(shape) == x.rank == repeats.size:
        raise NotApplicable
    return _assumed(rule(x, ops.constant([new // old for new, old in zip(shape, x.shape)])), shape)


@dataflow.spells("onnx.Reshape", "onnx.Squeeze", "onnx.Unsqueeze")
def reshape(x: Tensor, operand: Tensor | None = None, *, outputs: _Outputs) -> Any:
    shape = _declared(outputs[0], operand, may_be_scalar=x.size == 1)
    if x.is_static and x.size != ops.product(shape):
        raise NotApplicable
    return _assumed(x.reshape(shape), shape)


@dataflow.spells("onnx.Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, outputs: _Outputs) -> Any:
    shape = _declared(outputs[0], start, limit, delta)
    if len(shape) != 1:
        raise NotApplicable
    start, delta = (each.reshape([]).widen() for each in (start, delta))
    return _assumed(ops.arange(shape[0], start.dtype) * delta + start, shape)


@dataflow.spells("onnx.Split")
def split(
    x: Tensor, lengths: Tensor | None = None, *, axis: int | None, rule: _Rule, outputs: _Outputs
) -> Any:
    shapes = [_declared(output, lengths) for output in outputs]
    if not x.is_static or any(len(shape) != x.rank for shape in shapes):
        raise NotApplicable
    return _assumed(rule(x, ops.constant([shape[x.axis(axis or 0)] for shape in shapes])), shapes[0])


@dataflow.spells("onnx.Slice")
def slice_(
    x: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
    *,
    outputs: _Outputs,
) -> Any:
    """A window of the declared size, at a place that only a run shows."""
    shape = _declared(outputs[0], starts, ends)
    if starts is None or not (x.is_static and starts.is_static and are_constant(axes, steps)):
        raise NotApplicable
    if len(shape) != x.rank or any(map(operator.gt, shape, x.shape)):
        raise NotApplicable
    begins = starts.ints()
    listed = range(len(begins)) if axes is None else axes.ints()
    strides = [1] * len(begins) if steps is None else steps.ints()
    for axis, size in enumerate(x.shape):
        start, step = for_axis(axis, x.rank, listed, begins, 0), for_axis(axis, x.rank, listed, strides, 1)
        start = ops.clip(ops.where(start < 0, start + size, start), 0, max(size - 1, 0))
        if (start, step, shape[axis]) != (0, 1, size):
            x = ops.take(x, ops.clip(ops.arange(shape[axis]) * step + start, 0, max(size - 1, 0)), axis)
    return _assumed(x, shape)


@dataflow.spells(*(f"onnx.Reduce{name}" for name in _REDUCTIONS))
def reduce(x: Tensor, operand: Tensor | None = None, *, keepdims: int, rule: _Rule, outputs: _Outputs) -> Any:
    """Where several lists of axes give that shape, the operand selects among their results."""
    shape = _declared(outputs[0], operand, may_be_scalar=True)
    if operand is None or not (x.is_static and operand.is_static) or operand.size == 0:
        raise NotApplicable
    if keepdims and len(shape) == x.rank:
        needed = [axis for axis in range(x.rank) if x.shape[axis] != shape[axis]]
        if not (all(shape[axis] == 1 for axis in needed) and (needed or 1 in shape)):
            raise NotApplicable
        return _assumed(rule(x, ops.constant(needed or [shape.index(1)])), shape)
    candidates = [
        list(axes)
        for axes in itertools.combinations(range(x.rank), max(x.rank - len(shape), 0))
        if axes and [size for axis, size in enumerate(x.shape) if axis not in axes] == shape
    ]
    if keepdims or not 0 < len(candidates) <= _MOST_CANDIDATES or operand.size != len(candidates[0]):
        raise NotApplicable
    flags, result = axis_flags(operand, x.rank), rule(x, ops.constant(candidates[0]))
    for axes in candidates[1:]:
        result = ops.where(ops.product(flags[axis] for axis in axes), rule(x, ops.constant(axes)), result)
    return _assumed(result, shape)


@dataflow.spells("onnx.CumSum", "onnx.CumProd")
def on_chosen_axis(x: Tensor, axis: Tensor, *, rule: _Rule) -> Any:
    """The shape is the same on every axis, so the operand selects among their results."""
    if not x.rank or not _is_data(axis):
        raise NotApplicable
    axis, result = axis.reshape([]), rule(x, ops.constant([0]))
    for each in range(1, x.rank):
        is_meant = ops.equal(axis, each) | ops.equal(axis, each - x.rank)
        result = ops.where(is_meant, rule(x, ops.constant([each])), result)
    return result


@dataflow.spells("onnx.NonMaxSuppression")
def declared_count(*inputs: Any, center_point_box: int, outputs: _Outputs) -> Tensor:
    """NonZero and Unique get no such treatment: their declared counts are often false, and no value could say so."""
    count, scores = (outputs[0].shape or [None])[0], inputs[1]
    if not count or len(inputs) < 3 or inputs[2] is None or scores.rank != 3 or 0 in scores.shape:
        raise NotApplicable
    picks = suppress(
        *inputs, centred=center_point_box, turns=lambda needed: min(ops.bounds(needed)[1], count + 1)
    )
    size = picks.size
    if not isinstance(size, int) or not 0 < count * size <= _MOST_PAIRS:
        raise NotApplicable
    # The place of the nth pick is how many places have fewer than n picks up to them.
    so_far = ops.cumsum((picks >= 0).reshape([size]).to(ops.I32), 0)
    places = (so_far <= ops.arange(count, ops.I32)[:, None]).to(ops.I32).sum(1)
    places = ops.minimum(places, size - 1).to(ops.I64)
    _, classes, steps = picks.shape
    rows = [places / (classes * steps), places / steps % classes, ops.take(picks.reshape([size]), places)]
    ops.assume(f"it selects {count} boxes, as its result is declared to; if not, every index is -1")
    return ops.where(ops.equal(so_far[-1], count), ops.stack(rows, 1), -1)
