"""Reading and writing parts of a tensor. Indices must be in range and not negative."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph import dim
from tmpatch.graph.builder import aten, creation, layout
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import FOLD_LIMIT, Tensor
from tmpatch.graph.dim import Dim, Size
from tmpatch.graph.dtype import I64
from tmpatch.graph.spelling import spellable


@differentiable
@spellable
def narrow(x: Tensor, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    """`length` elements along `axis`, from `start` on, `step` (at least 1) apart."""
    axis = x.axis(axis)
    if (start, length, step) == (0, x.shape[axis], 1):
        return x
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    if isinstance(step, Dim):
        return take(x, creation.arange(length) * step + start, axis)
    end = start + (length - 1) * step + 1
    if isinstance(start, int) and isinstance(end, int) and length != 0:
        if start < 0 or end > dim.bounds(x.shape[axis])[1]:
            raise InvalidModel(f"elements {start} to {end - 1} are out of range for axis {axis} of {x}")
        key = (slice(None),) * axis + (slice(start, end, step),)
        if x.is_constant and dim.bounds(dim.product(shape))[1] <= FOLD_LIMIT:
            return creation.constant(x.load()[key], x.dtype)  # stock's folder can crash on these
        folded = creation.fold(lambda array: array[key], [x], shape, x.dtype)
        if folded is not None:
            return folded
    end = dim.maximum(end, start) if step > 1 else end
    return aten.aten("slice.Tensor", x, axis, start, end, step, shape=shape, dtype=x.dtype)


@differentiable
def update_slice(x: Tensor, update: Tensor, axis: int, start: Size) -> Tensor:
    """`x` with `update` written along `axis`, from `start` on."""
    axis = x.axis(axis)
    if 0 in update.shape:
        return x
    update = layout.with_shape(update, (*x.shape[:axis], update.shape[axis], *x.shape[axis + 1 :]))
    update = creation.unfoldable(update)  # If it covers all of `x`, stock puts it in the result's place.
    end = start + update.shape[axis]
    return aten.aten("slice_scatter", x, update, axis, start, end, 1, shape=x.shape, dtype=x.dtype)


@differentiable
def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """As `numpy.take`: the axes of `indices` replace `axis`."""
    axis = x.axis(axis)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    known = indices.known
    if known is not None and known.dtype != object and 0 not in shape:
        if known.min() < 0 or known.max() >= dim.bounds(x.shape[axis])[1]:
            raise InvalidModel(f"an index is out of range for axis {axis} of {x}")
        folded = creation.fold(lambda array: np.take(array, known, axis), [x], shape, x.dtype)
        if folded is not None:
            return folded
    if known is not None and known.size == 1:
        return narrow(x, axis, indices.item(), 1).reshape(shape)
    if 0 in x.shape:
        return creation.full(shape, 0, x.dtype)
    if axis == 0 and indices.rank > 1:
        return aten.aten("index.Tensor_hacked_twin", x, [indices.to(I64)], shape=shape, dtype=x.dtype)
    flat = indices.to(I64).reshape([indices.size])
    selected = (*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    return aten.aten("index_select", x, axis, flat, shape=selected, dtype=x.dtype).reshape(shape)


@spellable
def take_on_axes(x: Tensor, vectors: Mapping[int, Tensor]) -> Tensor:
    """`take` a vector of indices on each of these axes."""
    for axis, vector in vectors.items():
        x = take(x, vector, axis)
    return x


@differentiable
def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The result has the shape of `indices`, which is no larger than `x` on the other axes."""
    if 0 in x.shape:
        return creation.full(indices.shape, 0, x.dtype)
    return aten.aten("gather", x, x.axis(axis), indices.to(I64), False, shape=indices.shape, dtype=x.dtype)


def gather(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """As NumPy's `x[i, j, ...]`: the indices broadcast, and their axes replace the leading ones of `x`."""
    leading, rest = x.shape[: len(indices)], x.shape[len(indices) :]
    flat = indices[0].to(I64)
    for size, index in zip(leading[1:], indices[1:]):
        flat = flat * size + index.to(I64)
    return take(x.reshape([dim.product(leading), *rest]), flat)


def subscript(x: Tensor, key: Any) -> Tensor:
    """NumPy's basic indexing. A Dim must be in range. A tensor index acts on its own axis, as in `take`."""
    entries = list(key) if isinstance(key, tuple) else [key]
    axis = 0
    for position, entry in enumerate(entries):
        if entry is ...:
            axis = x.rank - sum(later is not None for later in entries[position + 1 :])
        elif entry is None:
            x, axis = layout.expand_dims(x, axis), axis + 1
        elif isinstance(entry, slice):
            x, axis = _slice(x, axis, entry), axis + 1
        elif isinstance(entry, Tensor):
            x, axis = take(x, entry, axis), axis + entry.rank
        else:
            index = entry if isinstance(entry, Dim) else int(entry)
            index = index + x.shape[axis] if isinstance(index, int) and index < 0 else index
            x = layout.squeeze(narrow(x, axis, index, 1), axis)
    return x


def _slice(x: Tensor, axis: int, entry: slice) -> Tensor:
    size, step = x.shape[x.axis(axis)], 1 if entry.step is None else entry.step
    if entry == slice(None, None, -1):
        return layout.flip(x, axis)
    if isinstance(step, int) and step < 1:
        raise ValueError("the only slice with a negative step is [::-1]")

    def place(bound: Size | None, default: Size) -> Size:
        if bound is None or isinstance(bound, Dim):
            return default if bound is None else bound
        return dim.maximum(size + int(bound), 0) if bound < 0 else dim.minimum(int(bound), size)

    start, stop = place(entry.start, 0), place(entry.stop, size)
    length = (stop - start + step - 1) // step
    trusted = isinstance(entry.start, Dim) or isinstance(entry.stop, Dim)
    return narrow(x, axis, start, length if trusted else dim.maximum(length, 0), step)


@spellable
def read_ints(x: Tensor) -> list[Size]:
    """A Dim for each element of a tensor whose values are known only at run time."""
    count = x.size
    if isinstance(count, Dim):
        raise Unsupported(f"the length of its {x} operand is known only at run time")
    held = I64 if x.dtype.is_float else x.dtype
    low, high = int(held.lowest), int(held.highest)
    wide = x.to(I64)
    elements = [wide] if count == 1 else [narrow(wide.reshape([count]), 0, i, 1) for i in range(count)]
    items = [aten.scalar_op("item", element) for element in elements]
    for item in items:
        item.is_measured = True
    return [dim.leaf("item", (item,), low, high) for item in items]
