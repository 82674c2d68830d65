"""Gives Tensor its operators and the methods that build ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tmpatch.graph.builder import casting, elementwise, functions, indexing, layout, reduction
from tmpatch.graph.builder.tensor import Axes, Operand, Tensor
from tmpatch.graph.dim import Dim


class _Comparison(Tensor):
    """`a == b` or `a != b`. It is built only when it is used as a tensor.

    As a Python condition it says whether the two are one object, which is what `in` and `dict` must be told.
    """

    __slots__ = ("_name", "_operands")

    def __init__(self, name: str, a: Tensor, b: Operand) -> None:
        self._name, self._operands = name, (a, b)

    def __bool__(self) -> bool:
        return (self._operands[0] is self._operands[1]) == (self._name == "eq")

    def __getattr__(self, slot: str) -> Any:
        if slot not in Tensor.__slots__:
            raise AttributeError(slot)
        built = elementwise.compare(self._name, *self._operands)
        for each in Tensor.__slots__:
            setattr(self, each, getattr(built, each))
        return getattr(built, slot)


def _equality(name: str) -> Callable[[Tensor, object], Any]:
    comparable = Tensor | Dim | int | float | np.number | np.bool_
    return lambda x, other: _Comparison(name, x, other) if isinstance(other, comparable) else NotImplemented  # type: ignore[arg-type]


def _named(function: Callable[[str, Operand, Operand], Tensor], name: str) -> Callable[..., Tensor]:
    return lambda x, other: function(name, x, other)


def _reflected(function: Callable[[Operand, Operand], Tensor]) -> Callable[..., Tensor]:
    return lambda x, other: function(other, x)


def _largest(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    return reduction.extreme(x, axes, keepdims, "max")


def _smallest(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    return reduction.extreme(x, axes, keepdims, "min")


_METHODS: dict[str, Callable[..., Any]] = {
    "to": casting.cast,
    "reshape": layout.reshape,
    "transpose": layout.transpose,
    "sum": reduction.total,
    "mean": reduction.mean,
    "max": _largest,
    "min": _smallest,
    "_ints_at_run_time": indexing.read_ints,
    "__getitem__": indexing.subscript,
    "__add__": elementwise.add,
    "__radd__": elementwise.add,
    "__sub__": elementwise.subtract,
    "__rsub__": _reflected(elementwise.subtract),
    "__mul__": elementwise.multiply,
    "__rmul__": elementwise.multiply,
    "__truediv__": elementwise.divide,
    "__rtruediv__": _reflected(elementwise.divide),
    "__floordiv__": elementwise.floor_divide,
    "__mod__": elementwise.remainder,
    "__pow__": functions.power,
    "__matmul__": reduction.matmul,
    "__neg__": elementwise.negate,
    "__abs__": elementwise.absolute,
    "__invert__": elementwise.invert,
    "__lshift__": elementwise.shift_left,
    "__rshift__": elementwise.shift_right,
    **{
        f"__{r}{name}__": _named(elementwise.bitwise, name)
        for name in ("and", "or", "xor")
        for r in ("", "r")
    },
    **{f"__{name}__": _named(elementwise.compare, name) for name in ("lt", "le", "gt", "ge")},
    **{f"__{name}__": _equality(name) for name in ("eq", "ne")},
}

for _name, _method in _METHODS.items():
    setattr(Tensor, _name, _method)
