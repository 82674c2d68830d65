"""Arm's tools take tensors of up to 6 axes. An op on more is done on views in which neighbouring axes are merged."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from torch_mlir import ir

from tmpatch.backends.mlir.editing import dense, elements_of, insert, replace_op
from tmpatch.backends.mlir.pipeline import all_ops, run_passes

MOST_AXES = 6
_BY_AXIS = ("tosa.pad", "tosa.slice", "tosa.tile")
_AS_THEY_ARE = ("tosa.const", "tosa.reshape", "tosa.custom")


def limit_ranks(module: ir.Module) -> None:
    wide = [op for op in all_ops(module) if op.name.startswith("tosa.") and _is_too_wide(op)]
    for op in wide:
        if op.name == "tosa.transpose":
            y = _transposed(op)
        elif op.name in _BY_AXIS:
            y = _axis_by_axis(op)
        else:
            y = _along_its_axis(op) if "axis" in op.attributes else _elementwise(op)
        replace_op(op, _reshaped(op, y, op.result.type.shape))
    if wide:
        run_passes(module, "canonicalize")


def _is_too_wide(op: ir.Operation) -> bool:
    types = [x.type for x in (*op.operands, *op.results) if isinstance(x.type, ir.RankedTensorType)]
    is_static = all(type.has_static_shape for type in types)
    return op.name not in _AS_THEY_ARE and is_static and any(type.rank > MOST_AXES for type in types)


def _elementwise(op: ir.Operation) -> ir.Value:
    """Axes are merged where the same operands are broadcast along them."""
    shape = op.result.type.shape
    shapes = [x.type.shape for x in op.operands if x.type.rank == len(shape)]
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    runs = [
        list(run) for _, run in itertools.groupby(axes, lambda axis: [each[axis] == 1 for each in shapes])
    ]

    def merged(sizes: Sequence[int]) -> list[int]:
        return [math.prod(sizes[axis] for axis in run) for run in runs]

    operands = [
        _reshaped(op, x, merged(x.type.shape)) if x.type.rank == len(shape) else x for x in op.operands
    ]
    return _again(op, operands, merged(shape))


def _along_its_axis(op: ir.Operation) -> ir.Value:
    axis = op.attributes["axis"].value
    operands = [_reshaped(op, x, _around(x.type.shape, axis)) for x in op.operands]
    shape = operands[0].type.shape[::2] if op.name == "tosa.argmax" else _around(op.result.type.shape, axis)
    return _again(op, operands, shape, axis="1 : i32")


def _axis_by_axis(op: ir.Operation) -> ir.Value:
    x, amounts, *others = op.operands
    numbers, shape = list(amounts.owner.attributes["values"]), x.type.shape
    for axis, size in enumerate(op.result.type.shape):
        if size != shape[axis]:
            x, shape[axis] = _reshaped(op, x, _around(shape, axis)), size
            if op.name == "tosa.pad":
                operands = [_sizes(op, [0, 0, *numbers[2 * axis : 2 * axis + 2], 0, 0]), *others]
            elif op.name == "tosa.slice":
                operands = [_sizes(op, [0, numbers[axis], 0]), _sizes(op, _around(shape, axis))]
            else:
                operands = [_sizes(op, [1, numbers[axis], 1])]
            x = _again(op, [x, *operands], _around(shape, axis))
    return x


def _transposed(op: ir.Operation) -> ir.Value:
    """Each axis in turn is moved to its place."""
    (x,), sizes = op.operands, op.operands[0].type.shape
    order = [axis for axis, size in enumerate(sizes) if size != 1]
    for place, axis in enumerate(axis for axis in op.attributes["perms"] if sizes[axis] != 1):
        if (now := order.index(axis)) != place:
            parts = order[:place], order[place:now], [axis], order[now + 1 :]
            a, b, c, d = (math.prod(sizes[each] for each in part) for part in parts)
            x = _again(op, [_reshaped(op, x, [a, b, c, d])], [a, c, b, d], perms="array<i32: 0, 2, 1, 3>")
            order.insert(place, order.pop(now))
    return x


def _around(shape: Sequence[int], axis: int) -> list[int]:
    return [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])]


def _again(op: ir.Operation, operands: Sequence[ir.Value], shape: Sequence[int], **changed: Any) -> ir.Value:
    attributes = {name: op.attributes[name] for name in op.attributes} | changed
    return insert(
        op, op.name, operands, ir.RankedTensorType.get(shape, op.result.type.element_type), **attributes
    )


def _reshaped(op: ir.Operation, x: ir.Value, shape: Sequence[int]) -> ir.Value:
    while isinstance(x, ir.OpResult) and x.owner.name == "tosa.reshape":
        x = x.owner.operands[0]
    type = ir.RankedTensorType.get(shape, x.type.element_type)
    if isinstance(x, ir.OpResult) and x.owner.name == "tosa.const":
        return insert(
            op, "tosa.const", [], type, values=dense(elements_of(x.owner.attributes["values"]), type)
        )
    return insert(op, "tosa.reshape", [x, _sizes(op, shape)], type)


def _sizes(op: ir.Operation, numbers: Sequence[int]) -> ir.Value:
    values = f"dense<{list(numbers) or ''}> : tensor<{len(numbers)}xindex>"
    return insert(op, "tosa.const_shape", [], ir.Type.parse(f"!tosa.shape<{len(numbers)}>"), values=values)
