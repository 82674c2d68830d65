"""TOSA's windows want channels last. The transposes round them sink through the ops between, until they cancel."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch import Call, Function, Tensor, ops
from tmpatch.targets import placeholder, producer

_BINARY = ("add", "sub", "mul", "maximum", "minimum", "logical_left_shift", "arithmetic_right_shift")
_ELEMENTWISE = {
    **{f"tosa.{name}": 1 for name in ("rescale", "table", "clamp", "clz")},
    **{f"tosa.{name}": 2 for name in _BINARY},
}
"""With the count of their operands that are data."""
_OTHERS = ("aten.cat", "aten.slice.Tensor", "aten.constant_pad_nd", "tosa.reduce_sum", "tosa.reduce_max")


def cancel_transposes(function: Function) -> None:
    for call in function.calls():
        if call.name == "aten.permute" and _order(call.tensors[0]):
            function.replace(call, _transposed(*call.arguments))
        elif call.name in (*_ELEMENTWISE, *_OTHERS) and call.result.is_static and not _is_per_channel(call):
            data = call.tensors[: _ELEMENTWISE.get(call.name)]
            if order := next(filter(None, map(_order, data)), None):
                back = np.argsort(order).tolist()
                moved = _moved(call, [_transposed(x, back) for x in data], order, back)
                function.replace(call, moved.transpose(order))


def _is_per_channel(call: Call) -> bool:
    return call.name == "tosa.rescale" and bool(call.arguments[-1]["per_channel"])


def _order(x: Tensor) -> list[int] | None:
    call = producer(x)
    return list(call.arguments[1]) if call and call.name == "aten.permute" else None


def _transposed(x: Tensor, order: list[int]) -> Tensor:
    if (earlier := _order(x)) and (call := producer(x)):
        return call.tensors[0].transpose([earlier[axis] for axis in order])
    return x.transpose(order)


def _moved(call: Call, data: list[Tensor], order: list[int], back: list[int]) -> Tensor:
    """The op on operands whose axes are in the order `back`."""
    shape, dtype = [call.result.shape[axis] for axis in back], call.result.dtype
    others: list[Any] = list(call.arguments[len(data) :])
    if call.name == "aten.cat":
        return ops.concat(data, order[call.arguments[1]])
    if call.name == "aten.slice.Tensor":
        return ops.aten("slice.Tensor", *data, order[others[0]], *others[1:], shape=shape, dtype=dtype)
    if call.name == "aten.constant_pad_nd":
        pairs = [*zip(others[0][::2], others[0][1::2]), *[(0, 0)] * len(order)][: len(order)][::-1]
        return ops.pad(data[0], [pairs[axis] for axis in back], others[1])
    if call.name.startswith("tosa.reduce"):
        others = [{"axis": order[others[0]["axis"]]}]
    return placeholder(call.name, *data, *others, shape=shape, dtype=dtype)
