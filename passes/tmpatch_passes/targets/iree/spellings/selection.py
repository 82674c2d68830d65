"""Sorting, choosing and running sums, in the forms that IREE compiles.

It keeps an op's unused result on a stack of 32 KiB. So where that could be larger, both results are read.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import Shape, best, index_of_best, opaque, sort, sorting_order
from tmpatch_passes.lib.lookup import column_in_order
from tmpatch_passes.targets.iree.target import iree

_STACK_ELEMENTS = 4096
_TILE = 64


def _overflows_stack(x: Tensor, axis: int, along: Size) -> bool:
    """Whether a tile of the other axes, with `along` elements on this one, may not fit."""
    others = [size for place, size in enumerate(x.shape) if place != x.axis(axis)]
    tile = math.prod(min(size, _TILE) if isinstance(size, int) else _TILE for size in others)
    return not isinstance(along, int) or tile * along > _STACK_ELEMENTS


def _by_rows(x: Tensor, axis: int, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """`compute` gets a matrix whose rows lie along the axis, and keeps its shape."""
    moved = ops.moveaxis(x, axis, -1)
    rows = moved.reshape([ops.product(moved.shape[:-1]), moved.shape[-1]])
    return ops.moveaxis(compute(rows).reshape(moved.shape), -1, axis)


def _reading_both(values: Tensor, indices: Tensor) -> Tensor:
    return ops.where(opaque(1) > 0, indices, (values > 0).to(ops.I64))


@iree.fails(
    "TopK",
    "IREE keeps an unused result on its stack, which a long or dynamic axis overflows",
    witness="(float[n3] x) => (int64[1] i) <int64[1] k = {1}> { y, i = TopK(x, k) }",
    rule="top_k",
)
def top_k(x: Tensor, *, axis: int) -> bool:
    return _overflows_stack(x, axis, x.shape[axis])


@iree.spells(sorting_order)
def order_with_keys(keys: Tensor, axis: int, descending: bool) -> Tensor:
    if not _overflows_stack(keys, axis, keys.shape[axis]):
        raise NotApplicable
    return _by_rows(keys, axis, lambda rows: _order_of_rows(rows, descending))


def _order_of_rows(rows: Tensor, descending: bool) -> Tensor:
    loose = _of_unknown_sizes(rows)
    # A widening cast would be repeated in the sort's kernel, on the stack, unless it is fused with such a function.
    stored = ops.where(opaque(1) > 0, loose, abs(loose))
    return ops.with_shape(_reading_both(*sort(stored, 1, descending)), rows.shape)


def _of_unknown_sizes(x: Tensor) -> Tensor:
    """Where another node fixes a dynamic dim, IREE would fix it in only one of the sort's operands."""
    for axis, size in enumerate(x.shape):
        if not isinstance(size, int):
            x = ops.narrow(x, axis, 0, size + opaque(0).item())
    return x


_MANY_AXES = "IREE keeps the best values on its stack, which several dynamic axes overflow"


def _many_axes(op: str) -> str:
    return f"(float[n2,n3,n4,3] x) => (int64[?,?,?] y) {{ y = {op}<axis=3, keepdims=0>(x) }}"


@iree.fails("ArgMax", _MANY_AXES, witness=_many_axes("ArgMax"))
@iree.fails("ArgMin", _MANY_AXES, witness=_many_axes("ArgMin"))
@iree.fails(
    "Hardmax", _MANY_AXES, witness="(float[n2,n3,n4,3] x) => (float[n2,n3,n4,3] y) { y = Hardmax(x) }"
)
def arg_extreme(x: Tensor, *, axis: int) -> bool:
    return not x.is_static and _overflows_stack(x, axis, 1)


@iree.spells(index_of_best)
def index_with_value(keys: Tensor, axis: int, name: str) -> Tensor:
    if not arg_extreme(keys, axis=axis):
        raise NotApplicable
    return _reading_both(*best(keys, axis, name))


@iree.spells("aten.cumsum")
def running_sum_of_rows(x: Tensor, axis: int, _: None, *, shape: Shape, dtype: DType) -> Tensor:
    """The totals are its unused result. With the other axes merged, a tile of them is short."""
    if x.is_static or not _overflows_stack(x, axis, 1):
        raise NotApplicable
    return _by_rows(x, axis, lambda rows: ops.cumsum(rows, 1))


@iree.spells(column_in_order)
def column_by_gather(rows: Tensor, column: Size, order: Tensor) -> Tensor:
    """IREE cannot compile Unique's loop if a column is read as a slice."""
    return ops.gather(rows, [order, ops.constant(column)])
