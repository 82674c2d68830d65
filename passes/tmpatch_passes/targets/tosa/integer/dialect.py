"""TOSA's own ops, which stock has no way to. They are placeholders until `write_out` puts them between casts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tmpatch import DType, Function, Size, Tensor, ops
from tmpatch.targets import Value, placeholder, record, type_text

PREFIX = "tosa."
LOWEST, HIGHEST = -128, 127
CODES = np.arange(LOWEST, HIGHEST + 1)
_FROM_BUILTIN = "torch_c.from_builtin_tensor"


def tosa(
    name: str, *operands: Tensor | Sequence[int], shape: Sequence[Size], dtype: DType, **attributes: Any
) -> Tensor:
    """An operand that is a list is a `!tosa.shape`. An attribute is MLIR text, a bool, an int32 or a list of sizes."""
    return placeholder(PREFIX + name, *operands, attributes, shape=shape, dtype=dtype)


def byte(number: int) -> Tensor:
    """A zero point or a shift."""
    return ops.constant(np.array([number]), ops.I8)


def _binary(name: str, a: Tensor | int, b: Tensor | int, *others: Tensor, **attributes: Any) -> Tensor:
    x, y = (each if isinstance(each, Tensor) else ops.constant(each, ops.I32) for each in (a, b))
    shape = ops.broadcast_shapes(x.shape, y.shape)
    x, y = (each.reshape([*[1] * (len(shape) - each.rank), *each.shape]) for each in (x, y))
    return tosa(name, x, y, *others, shape=shape, dtype=ops.I32, **attributes)


# These are on int32, and the caller sees to it that none overflows.


def add(a: Tensor | int, b: Tensor | int) -> Tensor:
    return _binary("add", a, b)


def sub(a: Tensor | int, b: Tensor | int) -> Tensor:
    return _binary("sub", a, b)


def mul(a: Tensor | int, b: Tensor | int, shift: int = 0) -> Tensor:
    """a · b / 2^shift, rounded."""
    return _binary("mul", a, b, byte(shift))


def maximum(a: Tensor | int, b: Tensor | int) -> Tensor:
    return _binary("maximum", a, b)


def minimum(a: Tensor | int, b: Tensor | int) -> Tensor:
    return _binary("minimum", a, b)


def shift_left(x: Tensor | int, count: Tensor | int) -> Tensor:
    return _binary("logical_left_shift", x, count)


def shift_right(x: Tensor | int, count: Tensor | int) -> Tensor:
    """Rounded."""
    return _binary("arithmetic_right_shift", x, count, round=True)


def leading_zeros(x: Tensor) -> Tensor:
    return tosa("clz", x, shape=x.shape, dtype=ops.I32)


def reduce(name: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        if x.shape[axis] != 1:
            shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
            x = tosa(f"reduce_{name}", x, shape=shape, dtype=x.dtype, axis=axis)
    return x


def look_up(x: Tensor, table: np.ndarray) -> Tensor:
    """`table` has an entry for each of the `CODES`."""
    low, high = int(table.min()), int(table.max())
    if (table == CODES).all():
        return x
    if (table == CODES.clip(low, high)).all():
        return tosa("clamp", x, shape=x.shape, dtype=ops.I8, min_val=f"{low} : i8", max_val=f"{high} : i8")
    return tosa("table", x, ops.constant(table, ops.I8), shape=x.shape, dtype=ops.I8)


def rescale(
    x: Tensor, multiplier: np.ndarray, shift: np.ndarray, zero: int, new_zero: int, dtype: DType
) -> Tensor:
    """(x - zero) · multiplier / 2^shift + new_zero, rounded and saturated. Vectors go along the last axis."""
    return tosa(
        "rescale",
        x,
        ops.constant(multiplier.reshape(-1), ops.I32),
        ops.constant(shift.reshape(-1), ops.I8),
        *(
            ops.constant(np.array([n]), ops.I8 if t.bits == 8 else t)
            for n, t in ((zero, x.dtype), (new_zero, dtype))
        ),
        shape=x.shape,
        dtype=dtype,
        scale32=True,
        rounding_mode="#tosa.rounding_mode<SINGLE_ROUND>",
        per_channel=multiplier.size > 1,
        input_unsigned=x.dtype.is_unsigned,
        output_unsigned=dtype.is_unsigned,
    )


def offset_of(dtype: DType) -> int:
    """TOSA computes on int8, so a uint8 is held as that much less."""
    return -LOWEST if dtype is ops.U8 else 0


def as_bytes(x: Tensor, dtype: DType) -> Tensor:
    """From uint8 to the int8 that holds it, or back."""
    if x.dtype is dtype:
        return x
    return rescale(x, np.array(1 << 30), np.array(30), offset_of(x.dtype), offset_of(dtype), dtype)


def write_out(function: Function) -> None:
    for call in function.calls():
        if call.name.startswith(PREFIX):
            *operands, attributes = call.arguments
            values = [_builtin(x) if isinstance(x, Tensor) else _shape(x) for x in operands]
            spelt = {name: _attribute(each) for name, each in attributes.items()}
            y = call.result
            result = record(call.name, values, [_type(y)], spelt | {"torch.onnx_meta.fits": "unit"})
            (value,) = record(_FROM_BUILTIN, result, [type_text(y.shape, y.dtype)])
            function.replace(call, Tensor(y.shape, y.dtype, value))


def _type(x: Tensor) -> str:
    return f"tensor<{'x'.join([*map(str, x.shape), f'i{x.dtype.bits}'])}>"


def _builtin(x: Tensor) -> Value:
    op = x.value.final.op
    if op is not None and op.name == _FROM_BUILTIN:
        return op.operands[0]
    return record("torch_c.to_builtin_tensor", [x.value], [_type(x)])[0]


def _shape(sizes: Sequence[int]) -> Value:
    values = f"dense<{list(sizes)}> : tensor<{len(sizes)}xindex>"
    return record("tosa.const_shape", (), [f"!tosa.shape<{len(sizes)}>"], {"values": values})[0]


def _attribute(value: str | int | Sequence[int]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value} : i32"
    return value if isinstance(value, str) else f"array<i64: {', '.join(map(str, value))}>"
