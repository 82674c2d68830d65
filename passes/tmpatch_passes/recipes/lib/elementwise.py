"""Binary ops, with the broadcasting of each opset."""

from __future__ import annotations

import operator

import numpy as np

from tmpatch.testing import FLOATS, Draw

_BINARY = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv,
    "Pow": operator.pow, "And": operator.and_, "Or": operator.or_, "Xor": operator.xor,
    "Equal": operator.eq, "Less": operator.lt, "Greater": operator.gt,
}  # fmt: skip


def without_minimum(x: np.ndarray) -> np.ndarray:
    """Negating the least signed integer overflows."""
    return np.asarray(np.maximum(x, np.iinfo(x.dtype).min + 1)) if x.dtype.kind == "i" else x


def binary_operands(d: Draw, left: list[int], right: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Data without signed overflow or integer division by zero."""
    dtype = d.dtype()
    a, b = d.awkward(left, dtype), d.awkward(right, d.dtype(1))
    if d.op == "Pow":
        if dtype not in FLOATS:
            return d.values(left, dtype, -4, 4), d.values(right, np.int64, 0, 3).astype(b.dtype)
        if b.dtype not in FLOATS or d.chance():
            b = d.values(right, b.dtype)
    elif dtype.kind in "iu" and d.op in ("Div", "Mod"):
        a, b = without_minimum(a), np.where(b == 0, 3, b).astype(dtype)
    elif dtype.kind == "i" and d.op in ("Add", "Sub"):
        a, b = a // 2, b // 2
    elif dtype.kind == "i" and d.op == "Mul":
        a, b = a // 4, d.values(right, dtype)
    return np.asarray(a), np.asarray(b)


def binary(d: Draw) -> None:
    shape = d.sometimes_large(d.shape())
    if not d.has("broadcast"):
        d.node(*binary_operands(d, d.broadcastable(shape), d.broadcastable(shape)))
        return
    # Before opset 7, B is a run of A's axes, starting at `axis`.
    broadcast = d.chance(0.7)
    start = d.integer(0, len(shape)) if broadcast else 0
    stop = d.integer(start, len(shape)) if broadcast else len(shape)
    a, b = binary_operands(d, shape, shape[start:stop])
    axis = start if broadcast and start < stop and (stop < len(shape) or d.chance()) else None
    d.node(a, b, broadcast=1 if broadcast else d.maybe(0), axis=axis)
    b = b.reshape(b.shape + (1,) * (len(shape) - stop))
    if d.op == "Div" and a.dtype.kind in "iu":
        d.expect((a - np.fmod(a, b)) // b)
    else:
        d.expect(_BINARY[d.op](a, b))
