"""The ops by which the importer unpacks a graph's inputs from plain tensors, and packs its outputs into them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from tmpatch import DType, InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.bits import float_of, pattern_of
from tmpatch_passes.lib.containers import Listed, Maybe, Mixed, Packed, mixed

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No target judges these: no back end knows the ops.
rules = RuleSet(
    "decompose-onnx-boundary",
    "Sequences, optionals and narrow types among a graph's inputs and outputs",
    "tmpatch",
)


def _check_declared(x: Any, dtype: int) -> None:
    if dtype and x.dtype not in (None, DType.from_onnx(dtype)):
        raise InvalidModel(f"the output is {x}, but is declared as {DType.from_onnx(dtype)}")


@rules.rule("FromCodes", 1)
def from_codes(codes: Tensor, *, to: int) -> Tensor:
    dtype = DType.from_onnx(to)
    return (float_of(codes.to(ops.I32), dtype) if dtype.is_float else codes).to(dtype)


@rules.rule("ToCodes", 1)
def to_codes(x: Tensor, *, dtype: int) -> Tensor:
    _check_declared(x, dtype)
    pattern = pattern_of(x) if x.dtype.is_float else x.to(ops.I32)
    return (pattern & (1 << x.dtype.bits) - 1).to(ops.U8)


@rules.rule("FromFlag", 1)
def from_flag(is_present: Tensor, value: Any) -> Maybe:
    return Maybe(is_present, value)


@rules.rule("ToFlag", 1)
def to_flag(x: Any, *, dtype: int, shape: list[int] | None = None) -> list[Any]:
    """Without a `shape`, it holds a sequence."""
    flag, value = (x.is_present, x.value) if isinstance(x, Maybe) else (ops.constant(True), x)
    if value is None:
        element = DType.from_onnx(dtype)
        return [flag, Listed((), element) if shape is None else ops.full(shape, 0, element)]
    _check_declared(value, dtype)
    return [flag, value]


@rules.rule("FromRows", 1)
def from_rows(elements: Tensor, shapes: Tensor, *, shape: list[int] | None = None) -> Packed | Mixed:
    """`shape` is that of the items, with -1 where they may differ. A spare row keeps every table from being empty."""
    length, width = elements.shape
    count = ops.constant(length)
    rows = ops.pad(elements, [(0, 1), (0, 0)])
    if shape is not None and -1 not in shape:
        return Packed(rows.reshape([length + 1, *shape]), count, {})
    shapes = ops.pad(ops.with_shape(shapes, [length, shapes.shape[1]]), [(0, 1), (0, 0)])
    if shape is None:
        whole = [Packed(each, count, {}).ragged([0]) for each in (rows, shapes)]
        return Mixed(*whole)
    extents = {axis: ops.maximum(shapes[:, axis], 0) for axis, size in enumerate(shape) if size < 0}
    sizes: list[Any] = [extents.get(axis, size) for axis, size in enumerate(shape)]
    ops.require(functools.reduce(operator.mul, sizes).max().item() <= width, "an item is longer than its row")
    full: list[Size] = [length + 1]
    full += [ops.maximum(n.max().item(), 1) if isinstance(n, Tensor) else n for n in sizes]
    place = ops.iota(full, 1)
    for axis, size in list(enumerate(sizes))[1:]:
        stride = ops.expand_dims(size, range(1, len(full))) if isinstance(size, Tensor) else size
        place = place * stride + ops.iota(full, axis + 1)
    spread = ops.gather(ops.pad(rows, [(0, 0), (0, 1)]), [ops.iota(full, 0), ops.minimum(place, width)])
    return Packed(spread, count, extents)


@rules.rule("ToRows", 1)
def to_rows(sequence: Any, *, dtype: int) -> list[Tensor]:
    if isinstance(sequence, Maybe):
        ops.require(sequence.value is not None and sequence.is_present.item(), "the optional is empty")
        sequence = sequence.value
    if not isinstance(sequence, Listed | Packed | Mixed):
        raise InvalidModel(f"the output is {sequence}, but is declared as a sequence")
    _check_declared(sequence, dtype)
    if sequence.dtype is None:
        sequence = Listed((), DType.from_onnx(dtype))
    flat = mixed(sequence)
    shapes = flat.shapes
    used = ops.arange(shapes.rows.shape[1]) < shapes.extents[0][:, None]
    tables = flat.elements.rows, ops.where(used, shapes.rows, -1)
    return [ops.narrow(table, 0, 0, sequence.length) for table in tables]
