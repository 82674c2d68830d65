"""Keeps images with their channels last, from one convolution to the next.

Kernels have their vectors along the last axis, so a convolution is built that way, between two transposes. This moves
the second of them down through the ops that follow, until it meets the next convolution's first, and the two cancel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tmpatch import Call, Function, Tensor, ops
from tmpatch.targets import plain, producer

_Item = TypeVar("_Item")

_ELEMENTWISE = {
    *(
        f"{name}.Tensor"
        for name in ("add", "sub", "mul", "div", "lt", "le", "gt", "ge", "eq", "ne", "remainder")
    ),
    *(f"{name}.Scalar" for name in ("add", "sub", "mul", "div")),
    *(f"bitwise_{name}.Tensor" for name in ("and", "or", "xor", "left_shift", "right_shift")),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "where.self", "maximum", "minimum", "clamp"),
    "addcmul",
    *("neg", "abs", "to.dtype", "floor", "ceil", "round", "pow.Tensor_Tensor", "sqrt", "rsqrt"),
    *("exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "sin", "cos", "tan", "asin", "acos", "atan"),
}


def keep_channels_last(function: Function) -> None:
    for call in function.calls():
        images = [x for x in call.tensors if _last_form(x) is not None]
        if images and len(call.results) == 1 and (y := _with_channels_last(call, images[0].rank)) is not None:
            function.replace(call, y)


def channels_last(x: Tensor) -> Tensor:
    """[N, C, ...] as [N, ..., C]."""
    known = _last_form(x)
    return ops.moveaxis(x, 1, -1) if known is None else known


def channels_first(y: Tensor) -> Tensor:
    """The inverse of `channels_last`."""
    return ops.moveaxis(y, -1, 1)


def _last_form(x: Tensor) -> Tensor | None:
    """The tensor with its channels last that `x` is a transpose of."""
    call = producer(x) if x.rank > 2 else None
    if (
        call is None
        or call.name != "aten.permute"
        or call.arguments[1] != [0, x.rank - 1, *range(1, x.rank - 1)]
    ):
        return None
    source: Tensor = call.arguments[0]
    return source.relabel(_moved(x.shape), x.dtype)


def _with_channels_last(call: Call, rank: int) -> Tensor | None:
    """The op's result, computed from that form of its operands."""
    name, y, (x, *others) = call.name.removeprefix("aten."), call.result, call.arguments
    place: Callable[[int], int] = _moved(range(rank)).index

    def same_op(*arguments: Any) -> Tensor:
        return channels_first(plain(name, *arguments, shape=_moved(y.shape), dtype=y.dtype))

    if name in _ELEMENTWISE and y.rank == rank:
        return same_op(*call.mapped(lambda each: _aligned(each, rank)))
    if name == "tensor_static_info_cast":
        return same_op(channels_last(x))
    if name in ("slice.Tensor", "index_select"):
        return same_op(channels_last(x), place(others[0]), *others[1:])
    if name == "cat":
        return same_op(list(map(channels_last, x)), place(others[0]))
    if name == "constant_pad_nd":
        pairs = list(zip(others[0][::2], others[0][1::2]))[::-1]
        return channels_first(
            ops.pad(channels_last(x), _moved([(0, 0)] * (rank - len(pairs)) + pairs), others[1])
        )
    if name == "permute":
        return channels_last(x).transpose(list(map(place, others[0])))
    if name in ("sum.dim_IntList", "mean.dim"):
        kept = [1 if axis in others[0] else size for axis, size in enumerate(x.shape)]
        arguments = channels_last(x), sorted(map(place, others[0])), True, None
        return channels_first(plain(name, *arguments, shape=_moved(kept), dtype=y.dtype)).reshape(y.shape)
    return None


def _aligned(x: Tensor, rank: int) -> Tensor:
    if not x.rank:
        return x
    sizes = (1,) * (rank - x.rank) + x.shape
    return channels_last(x.reshape(sizes))


def _moved(items: Sequence[_Item]) -> tuple[_Item, ...]:
    return (items[0], *items[2:], items[1])
