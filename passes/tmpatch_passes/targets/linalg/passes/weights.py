"""Arithmetic on weights is done now, and not at every run.

A result becomes a literal only if it is small, or no larger than the weights that it makes needless. So a narrow
weight is never widened, nor a shared one stored twice. Each literal is computed when the IR is written, from the
mapped file, and nothing between the two is kept.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmpatch import Call, Function, Tensor
from tmpatch.targets import FOLD_LIMIT, Value, lazy_constant

_SMALL_BYTES = 1 << 14
_LARGEST_BYTES = 1 << 30
_MOST_OPS = 64


def _padded(x: np.ndarray, amounts: Sequence[int], value: float) -> np.ndarray:
    pairs = list(zip(amounts[::2], amounts[1::2]))[::-1]
    return np.pad(x, [(0, 0)] * (x.ndim - len(pairs)) + pairs, constant_values=value)


# Each takes the op's arguments. Its result is then given the op's shape and type.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ["aten.view", "aten.unsqueeze", "aten.squeeze.dim", "aten.unflatten.int"], lambda x, *_: x
    ),
    **dict.fromkeys(["prims.collapse", "prims.split_dim", "aten.to.dtype"], lambda x, *_: x),
    "aten.permute": np.transpose,
    "aten.flip": np.flip,
    "aten.cat": np.concatenate,
    "aten.slice.Tensor": lambda x, axis, *bounds: x[(*[slice(None)] * axis, slice(*bounds))],
    "aten.constant_pad_nd": _padded,
    "aten.add.Tensor": lambda a, b, alpha: a + b * alpha,
    "aten.sub.Tensor": lambda a, b, alpha: a - b * alpha,
    "aten.add.Scalar": lambda a, b, alpha: a + b * alpha,
    **dict.fromkeys(["aten.mul.Tensor", "aten.mul.Scalar"], np.multiply),
    "aten.div.Tensor": lambda a, b: a / b if a.dtype.kind != "i" else (a - np.fmod(a, b)) // b,
    "aten.bitwise_xor.Tensor": np.bitwise_xor,
    "aten.neg": np.negative,
    "aten.sqrt": np.sqrt,
    "aten.rsqrt": lambda x: 1 / np.sqrt(x),
    "aten.sum.dim_IntList": lambda x, axes, *_: x.sum(
        tuple(axes), np.float64 if x.dtype.kind == "f" else None
    ),
}
_NODES = {
    f"onnx.{op}"
    for op in (
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Neg",
        "Sqrt",
        "Transpose",
        "Reshape",
        "Squeeze",
        "Unsqueeze",
        "Concat",
    )
}


@dataclass(frozen=True)
class _Weight:
    load: Callable[[], np.ndarray]
    freed: int
    """The bytes of the literals that only this is computed from."""
    work: int = 0
    """How many ops `load` runs, since it keeps none of their results."""


def fold_weights(function: Function) -> None:
    function.expand(_nodes_on_weights(function))
    weights: dict[Value, _Weight] = {}

    def weight_of(x: Tensor) -> _Weight | None:
        if x.value in weights or not (x.is_constant and x.is_literal):
            return weights.get(x.value)
        return _Weight(x.load, _bytes(x))

    for call in function.calls():
        if call.name not in _FUNCTIONS or not _is_plain(call):
            continue
        sources = {x: weight for x in call.tensors if (weight := weight_of(x))}
        work = 1 + sum(weight.work for weight in sources.values())
        if len(sources) < len(set(call.tensors)) or work > _MOST_OPS:
            continue
        y = call.result
        freed = sum(weight.freed for x, weight in sources.items() if set(function.users(x)) <= {call})
        weight = weights[y.value] = _Weight(functools.partial(_computed, call, sources), freed, work)
        if _bytes(y) <= max(freed, _SMALL_BYTES) and not y.dtype.is_unsigned and not _widens(call):
            folded = lazy_constant(weight.load, y.shape, y.dtype).held()
            weights[folded.value] = weight
            function.replace(call, folded)


def _nodes_on_weights(function: Function) -> set[Call]:
    """Those that are left to stock, which would compute them at every run."""
    found, derived = set(), set()
    for call in function.calls():
        if call.name in _NODES and call.result.is_static and _bytes(call.result) > FOLD_LIMIT * 8:
            inputs = call.tensors
            if all(x.is_constant or x.value in derived for x in inputs) and _fits(function, call):
                found.add(call)
                derived.add(call.result.value)
    return found


def _fits(function: Function, call: Call) -> bool:
    own = sum(_bytes(x) for x in call.tensors if set(function.users(x)) <= {call})
    return _bytes(call.result) <= max(own, _SMALL_BYTES)


def _is_plain(call: Call) -> bool:
    """Static, of types that NumPy computes in as the back end does, and not so large that it would swamp memory."""
    tensors = (*call.tensors, call.result)
    if not all(x.is_static and not x.dtype.is_narrow and 0 < _bytes(x) <= _LARGEST_BYTES for x in tensors):
        return False
    rounds_to_integer = call.tensors[0].dtype.is_float and not call.result.dtype.is_float
    return not rounds_to_integer and all(
        isinstance(x, Tensor | int | float | list | None) for x in call.arguments
    )


def _widens(call: Call) -> bool:
    return call.name == "aten.to.dtype" and call.result.dtype.bits > call.tensors[0].dtype.bits


def _computed(call: Call, sources: dict[Tensor, _Weight]) -> np.ndarray:
    y = call.result
    with np.errstate(all="ignore"):
        result = _FUNCTIONS[call.name](*call.mapped(lambda x: sources[x].load().reshape(x.shape)))
        return np.asarray(result).astype(y.dtype.numpy, copy=False).reshape(y.shape)  # type: ignore[arg-type]


def _bytes(x: Tensor) -> int:
    assert isinstance(x.size, int)
    return x.size * x.dtype.storage.numpy.itemsize
