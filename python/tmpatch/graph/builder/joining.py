"""Joining and padding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmpatch.errors import InvalidModel
from tmpatch.graph.builder import aten, creation, indexing
from tmpatch.graph.builder.layout import expand_dims, with_shape
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import FOLD_LIMIT, Operand, Tensor
from tmpatch.graph.dim import Dim, Size
from tmpatch.graph.dtype import I64


@differentiable
def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    first = tensors[0]
    axis = first.axis(axis)
    if any(x.rank != first.rank or x.dtype is not first.dtype for x in tensors):
        raise InvalidModel(f"{', '.join(map(str, tensors))} cannot be joined: their ranks or types differ")
    columns = zip(*(x.shape for x in tensors))
    shape = [next((size for size in column if isinstance(size, int)), column[0]) for column in columns]
    parts = [with_shape(x, [*shape[:axis], x.shape[axis], *shape[axis + 1 :]]) for x in tensors]
    parts = [x for x in parts if x.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape[axis] = sum(x.shape[axis] for x in parts)
    folded = creation.fold(lambda *arrays: np.concatenate(arrays, axis), parts, shape, first.dtype)
    if folded is not None:
        return folded
    joined = aten.aten("cat", parts, axis, shape=shape, dtype=first.dtype)
    if not _may_be_sizes(joined) or all(x.known is None for x in parts):
        return joined
    elements = [n for x in parts for n in (indexing.read_ints(x) if x.known is None else x.known.tolist())]
    return Tensor(joined.shape, I64, joined.value, np.array(elements, object))


def _may_be_sizes(x: Tensor) -> bool:
    return x.dtype is I64 and x.rank == 1 and isinstance(x.size, int) and x.size <= FOLD_LIMIT


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([expand_dims(x, axis) for x in tensors], axis)


@differentiable
def pad(x: Tensor, pads: Sequence[tuple[Size, Size]], value: Operand = 0) -> Tensor:
    """Add (before, after) elements, never fewer than 0, to each of the last `len(pads)` axes."""
    pads = [(0, 0)] * (x.rank - len(pads)) + list(pads)
    shape = [before + size + after for size, (before, after) in zip(x.shape, pads)]
    if tuple(shape) == x.shape:
        return x
    if 0 in x.shape:
        return creation.full(shape, value, x.dtype)
    flat = [amount for pair in reversed(pads) for amount in pair]
    if x.dtype.is_float and isinstance(value, int | float) and x.known is None and Dim not in map(type, flat):
        return aten.aten("constant_pad_nd", x, flat, float(value), shape=shape, dtype=x.dtype)
    for axis, amounts in enumerate(pads):
        before, after = (
            creation.full([*x.shape[:axis], n, *x.shape[axis + 1 :]], value, x.dtype) for n in amounts
        )
        x = concat([before, x, after], axis)
    return x
