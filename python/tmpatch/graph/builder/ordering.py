"""Ops whose result depends on the order of elements: scattering, sorting and compacting."""

from __future__ import annotations

from typing import Literal

from tmpatch.graph import dim
from tmpatch.graph.builder import aten, creation, elementwise, indexing, layout, reduction
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.dtype import BOOL, I32, I64
from tmpatch.graph.spelling import spellable

Combine = Literal["none", "add", "mul", "max", "min"]
_TORCH_NAMES = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


@differentiable
def scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, combine: Combine = "none") -> Tensor:
    """The inverse of `take_along_axis`. Indices must be in range; those that repeat are combined."""
    if 0 in indices.shape or 0 in x.shape:
        return x
    dtype, updates = x.dtype, layout.with_shape(updates, indices.shape)
    if dtype is BOOL and combine != "none":
        combine = "max" if combine in ("add", "max") else "min"
    if combine in ("max", "min"):
        x, updates = elementwise.ordered(x.widen()), elementwise.ordered(updates.widen())
    elif combine != "none" or dtype is BOOL:
        wide = dtype.accumulator if dtype.is_float else I64 if dtype.bits == 64 else I32
        x, updates = x.to(wide), updates.to(wide)
    name, extra = (
        ("scatter.src", ()) if combine == "none" else ("scatter_reduce.two", (_TORCH_NAMES[combine], True))
    )
    y = aten.aten(name, x, x.axis(axis), indices.to(I64), updates, *extra, shape=x.shape, dtype=x.dtype)
    return elementwise.unordered(y, dtype) if combine in ("max", "min") else y.to(dtype)


@differentiable
def argsort(x: Tensor, axis: int, descending: bool = False) -> Tensor:
    """The indices that sort `x`. Equal elements keep their order, and NaN counts as infinity."""
    if 0 in x.shape:
        return creation.full(x.shape, 0, I64)
    keys = elementwise.ordered(x.widen())
    if keys.dtype.is_float:
        keys = elementwise.where(elementwise.isnan(keys), keys.dtype.highest, keys)
    return sorting_order(keys, x.axis(axis), descending)


@spellable
def sorting_order(keys: Tensor, axis: int, descending: bool) -> Tensor:
    return sort(keys, axis, descending)[1]


def sort(keys: Tensor, axis: int, descending: bool) -> list[Tensor]:
    """The sorted keys and their indices, by torch's own comparison."""
    types = [(keys.shape, keys.dtype), (keys.shape, I64)]
    return aten.aten_results("sort", keys, axis, descending, types=types)


@spellable
def flatnonzero(mask: Tensor) -> Tensor:
    """The flat indices at which a bool tensor is true. How many there are is known only at run time."""
    size = mask.size
    flat = mask.reshape([size])
    if flat.is_constant:
        return creation.constant(flat.load().nonzero()[0])
    counts = flat.to(I64)
    # Every false element lands in one spare place at the end.
    places = elementwise.where(flat, reduction.cumsum(counts, 0) - 1, size)
    packed = scatter(creation.full([size + 1], 0, I64), places, creation.arange(size))
    return indexing.narrow(packed, 0, 0, dim.minimum(dim.maximum(counts.sum().item(), 0), size))
