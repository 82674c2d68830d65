"""Moving elements about. Stock slices, joins, tiles and gathers only static shapes, so dynamic ones take other ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tmpatch import Dim, DType, NotApplicable, Size, Tensor, Unsupported, ops
from tmpatch.targets import is_foldable, plain, pointwise, regroup, stretch
from tmpatch_passes.lib import lookup
from tmpatch_passes.lib.windows import along
from tmpatch_passes.targets.dataflow.trust.refusals import PIN
from tmpatch_passes.targets.tosa.spellings.casts import joined
from tmpatch_passes.targets.tosa.target import tosa


def dynamic_dims(shape: Sequence[Size]) -> int:
    return sum(isinstance(size, Dim) for size in shape)


@tosa.spells(regroup)
def one_reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`tosa.reshape` infers one size."""
    if not x.rank or not shape or dynamic_dims(shape) > 1:
        raise NotApplicable
    return ops.aten("view", x, [-1 if isinstance(n, Dim) else n for n in shape], shape=shape, dtype=x.dtype)


@tosa.spells("tensor_static_info_cast")
def known_sizes(x: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """Stock has no lowering of a cast that says more about a shape."""
    if dynamic_dims(shape) > 1:
        raise NotApplicable
    return plain("view", x, [-1 if isinstance(n, Dim) else n for n in shape], shape=shape, dtype=dtype)


@tosa.spells(stretch)
def stretch_by_elementwise_op(x: Tensor, shape: Sequence[Size]) -> Tensor:
    if not ops.broadcasts_at_run_time(x.shape, shape):
        raise NotApplicable
    wanted = [1 if old == 1 else new for old, new in zip(x.shape, shape[-x.rank :])]
    x = _repeated(x, [new if isinstance(new, int) and old != new else 1 for old, new in zip(x.shape, wanted)])
    if ops.broadcasts_at_run_time(x.shape, wanted):
        raise Unsupported(
            f"a dynamic dim of its {x} operand may be a 1, which TOSA cannot broadcast here; {PIN}"
        )
    return ops.with_shape(x, wanted)


def _repeated(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    """By an elementwise op that changes nothing, and that MLIR does not fold."""
    if all(size == 1 for size in sizes):
        return x
    if x.dtype.is_float:
        return pointwise("minimum", [x, ops.full(sizes, math.inf, x.dtype)], np.minimum)
    return x | ops.full(sizes, 0, x.dtype)


@tosa.spells(lookup.wrapped)
def wrapped(indices: Tensor, size: Size) -> Tensor:
    """TOSA's indices are int32."""
    if indices.dtype not in (ops.I32, ops.I64) or not isinstance(size, int) or indices.is_constant:
        raise NotApplicable
    indices = (
        indices.to(ops.I32) if indices.dtype is ops.I32 else ops.clip(indices, -size - 1, size).to(ops.I32)
    )
    return ops.where(indices < 0, indices + size, indices).to(ops.I64)


@tosa.spells("aten.index_select")
def index_select(x: Tensor, axis: int, indices: Tensor, *, shape: Sequence[Size], **_: object) -> Tensor:
    """Stock's own form computes every coordinate of every element."""
    length = x.shape[axis]
    if is_foldable(shape, x, indices) or dynamic_dims(shape) > 1 or dynamic_dims(x.shape) > 1:
        raise NotApplicable
    moved = ops.moveaxis(x, axis, 0)
    rows = _rows(moved.reshape([length, ops.product(moved.shape[1:])]), _inside(indices, length))
    return ops.moveaxis(rows.reshape([indices.size, *moved.shape[1:]]), 0, axis)


@tosa.spells("aten.gather")
def gather(x: Tensor, axis: int, indices: Tensor, _sparse: bool, **_: object) -> Tensor:
    if not (x.is_static and indices.is_static):
        raise NotApplicable
    steps = [ops.product(x.shape[i + 1 :]) for i in range(x.rank)]
    places = _inside(indices, x.shape[axis]) * steps[axis]
    for other in range(x.rank):
        if other != axis and indices.shape[other] != 1:
            places = places + ops.iota(indices.shape, other, ops.I32) * steps[other]
    return _rows(x.reshape([x.size, 1]), places.reshape([places.size])).reshape(indices.shape)


def _inside(indices: Tensor, length: Size) -> Tensor:
    """A branch that is not taken is computed too, and must not read outside its tensor."""
    indices = indices.to(ops.I32)
    return ops.clip(indices, 0, length - 1) if isinstance(length, int) else indices


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    if table.dtype.bits == 64 and table.dtype.is_integer:
        # TOSA gathers int64 only by int64 indices, and stock always makes them int32.
        signed = table.to(ops.I64)
        return joined(*(_rows(half.to(ops.I32), indices) for half in (signed >> 32, signed))).to(table.dtype)
    shape = [indices.size, table.shape[1]]
    return ops.aten("embedding", table, indices, -1, False, False, shape=shape, dtype=table.dtype)


@tosa.spells("aten.slice.Tensor")
def slice_(
    x: Tensor, axis: int, start: Size, _end: Size, step: int, *, shape: Sequence[Size], **_: object
) -> Tensor:
    if x.is_static or dynamic_dims(x.shape) > 1 or dynamic_dims([start, shape[axis]]):
        raise NotApplicable
    return ops.aten(
        "index_select", x, axis, ops.arange(shape[axis]) * step + start, shape=shape, dtype=x.dtype
    )


@tosa.spells("aten.cat")
def concat(parts: Sequence[Tensor], axis: int, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """Each part is padded to the whole length, and selected where it belongs."""
    if (
        not dynamic_dims(shape)
        or isinstance(shape[axis], Dim)
        or dtype in (ops.BOOL, ops.I16)
        or dtype.is_unsigned
    ):
        raise NotApplicable
    starts = [sum(x.shape[axis] for x in parts[:i]) for i in range(len(parts))]
    places = along(ops.arange(shape[axis]), axis, len(shape))

    def placed(i: int) -> Tensor:
        after = shape[axis] - starts[i] - parts[i].shape[axis]
        pads = [0, 0] * (len(shape) - axis - 1) + [starts[i], after]
        return plain("constant_pad_nd", parts[i], pads, 0, shape=shape, dtype=dtype)

    return functools.reduce(
        lambda y, i: ops.where(places < starts[i], y, placed(i)), range(1, len(parts)), placed(0)
    )


@tosa.spells("aten.broadcast_to")
def broadcast_to(x: Tensor, sizes: Sequence[Size], *, shape: Sequence[Size], **_: object) -> Tensor:
    if x.is_static or dynamic_dims(sizes) or x.rank != len(shape):
        raise NotApplicable
    return _repeated(x, [1 if old == new else new for old, new in zip(x.shape, shape)])


@tosa.spells("aten.constant_pad_nd")
def pad(x: Tensor, amounts: Sequence[int], value: float, **_: object) -> Tensor:
    """Stock rounds the value to float32."""
    if x.dtype is not ops.F64 or value != value or float(ops.F32.numpy.type(value)) == value:
        raise NotApplicable
    pairs = list(zip(amounts[::2], amounts[1::2]))[::-1]
    return ops.pad(x, pairs, ops.constant(value, ops.F64))
