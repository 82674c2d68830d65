"""Keeps images with their channels last, from one convolution to the next.

IREE vectorises along the last axis. A tensor that was computed that way remembers it, and the ops that follow work on
that value. The transposes between them then have no users, and go.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.graph.builder import aten
from tmpatch.graph.builder.tensor import type_text
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

_ELEMENTWISE = (
    *(
        f"{name}.Tensor"
        for name in ("add", "sub", "mul", "div", "lt", "le", "gt", "ge", "eq", "ne", "bitwise_xor")
    ),
    *(
        "logical_and",
        "logical_or",
        "logical_not",
        "where.self",
        "maximum",
        "minimum",
        "neg",
        "abs",
        "to.dtype",
    ),
    *("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "floor", "ceil", "round"),
    "pow.Tensor_Tensor",
)


def channels_last(x: Tensor) -> Tensor:
    """[N, C, ...] as [N, ..., C]."""
    if x.channels_last is None:
        return ops.moveaxis(x, 1, -1)
    return Tensor(_moved(x.shape), x.dtype, x.channels_last)


def channels_first(y: Tensor) -> Tensor:
    """The inverse of `channels_last`."""
    x = ops.moveaxis(y, -1, 1)
    if x.known is None and 0 not in x.shape:
        x.channels_last = y.value
    return x


def plain(name: str, *arguments: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
    """The op itself, whatever spellings it has."""
    return Tensor(tuple(shape), dtype, aten.scalar_op(name, *arguments, type=type_text(shape, dtype)))


def _moved(items: Sequence[Any]) -> tuple[Any, ...]:
    return (items[0], *items[2:], items[1])


def _place(axis: int, rank: int) -> int:
    """Where an axis is once the channels are last."""
    return _moved(range(rank)).index(axis)


def _require_any_last(tensors: Sequence[Any], rank: int) -> None:
    if not any(isinstance(x, Tensor) and x.channels_last is not None and x.rank == rank for x in tensors):
        raise NotApplicable


def _elementwise(name: str, *arguments: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
    _require_any_last(arguments, len(shape))

    def aligned(x: Any) -> Any:
        if not isinstance(x, Tensor) or not x.rank:
            return x
        sizes = (1,) * (len(shape) - x.rank) + x.shape
        if x.channels_last is None and all(size == 1 for size in sizes[2:]):
            return x.reshape(_moved(sizes))
        return channels_last(x.reshape(sizes))

    return channels_first(ops.aten(name, *map(aligned, arguments), shape=_moved(shape), dtype=dtype))


for _name in _ELEMENTWISE:
    iree_cpu.spells(f"aten.{_name}")(functools.partial(_elementwise, _name))


@iree_cpu.spells("aten.slice.Tensor", "aten.index_select")
def part(x: Tensor, axis: int, *where: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
    _require_any_last([x], x.rank)
    name = "index_select" if len(where) == 1 else "slice.Tensor"
    y = ops.aten(name, channels_last(x), _place(axis, x.rank), *where, shape=_moved(shape), dtype=dtype)
    return channels_first(y)


@iree_cpu.spells("aten.cat")
def join(parts: Sequence[Tensor], axis: int, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    _require_any_last(parts, len(shape))
    return channels_first(ops.concat(list(map(channels_last, parts)), _place(axis, len(shape))))


@iree_cpu.spells("aten.constant_pad_nd")
def pad(x: Tensor, amounts: Sequence[int], value: float, **_: object) -> Tensor:
    _require_any_last([x], x.rank)
    pairs = list(zip(amounts[::2], amounts[1::2]))[::-1]
    return channels_first(ops.pad(channels_last(x), _moved(pairs), value))


@iree_cpu.spells("aten.permute")
def transpose(x: Tensor, order: Sequence[int], **_: object) -> Tensor:
    _require_any_last([x], x.rank)
    return channels_last(x).transpose([_place(axis, x.rank) for axis in order])


@iree_cpu.spells("aten.sum.dim_IntList")
def total(x: Tensor, axes: Sequence[int], *others: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
    _require_any_last([x], x.rank)
    if list(axes) != list(range(2, x.rank)):
        raise NotApplicable
    places = [_place(axis, x.rank) for axis in axes]
    return ops.aten("sum.dim_IntList", channels_last(x), places, *others, shape=shape, dtype=dtype)
