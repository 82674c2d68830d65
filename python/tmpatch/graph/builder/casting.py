"""Conversions between element types, by the routes that stock lowers right."""

from __future__ import annotations

import numpy as np

from tmpatch.errors import Unsupported
from tmpatch.graph.builder import aten, creation, elementwise
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.dtype import BF16, BOOL, F32, I32, I64, U64, DType
from tmpatch.graph.trace import Value

# PyTorch's ScalarType. Where that has no such type, or stock crashes on its code, stock goes by the result type.
_TORCH_CODES = {
    **{
        "ui8": 0,
        "si8": 1,
        "si16": 2,
        "si32": 3,
        "si64": 4,
        "f16": 5,
        "f32": 6,
        "f64": 7,
        "i1": 11,
        "bf16": 15,
    },
    **{"ui16": 2, "ui32": 3, "ui64": 4, "si4": 1, "ui4": 0, "f8E8M0FNU": 24, "f4E2M1FN": 24},
    **{"f8E5M2": 23, "f8E4M3FN": 24, "f8E5M2FNUZ": 25, "f8E4M3FNUZ": 26},
}


@differentiable
def cast(x: Tensor, dtype: DType) -> Tensor:
    source = x.dtype
    if source is dtype:
        return x
    if {source.kind, dtype.kind} & {"string", "complex"}:
        raise Unsupported(f"{source} cannot be converted to {dtype} in MLIR tensors")
    if source.is_narrow:
        return cast(x.relabel(x.shape, source.storage), dtype)
    if dtype.is_narrow:
        held = x.to(dtype.storage)
        if dtype.is_integer:
            lowest = int(dtype.lowest)
            held = ((held - lowest) & (1 << dtype.bits) - 1) + lowest
        return held.relabel(x.shape, dtype)
    folded = creation.fold(lambda array: _fold(array, dtype), [x], x.shape, dtype)
    if folded is not None:
        return folded
    if source.is_float and dtype is U64:
        high = x.widen() >= 2.0**63
        low_bits = elementwise.where(high, x.widen() - 2.0**63, x).to(I64)
        return (low_bits ^ high.to(I64) * I64.lowest).to(U64)
    if source.is_float and dtype.is_integer and dtype not in (I32, I64):
        # Stock converts to the signed type of the same width, which is undefined for the upper half.
        return x.to(I64 if dtype.bits == 32 else I32).to(dtype)
    if dtype.is_half and source is not F32 and (source.is_float or dtype is BF16):
        # Straight from float64, it is a call into a run-time library that may not be there.
        # From an integer, the rounding to bfloat16 can be folded away.
        return x.to(F32).to(dtype)
    if dtype is BOOL:
        return elementwise.compare("ne", x, 0)
    # Stock computes on sizes as on integers without limits, and drops their casts, except one that copies.
    arguments = x, torch_code(dtype), False, x.holds_sizes, None
    return aten.aten_results("to.dtype", *arguments, types=[(x.shape, dtype)])[0]


def convert(value: Value, type: str, dtype: DType) -> Value:
    return aten.scalar_op("to.dtype", value, torch_code(dtype), False, False, None, type=type)


def torch_code(dtype: DType) -> int:
    """The `dtype` argument of aten ops."""
    if dtype.mlir not in _TORCH_CODES:
        raise Unsupported(f"the torch dialect has no {dtype} tensors")
    return _TORCH_CODES[dtype.mlir]


def _fold(array: np.ndarray, dtype: DType) -> np.ndarray | None:
    if array.dtype == object:
        return array if dtype is I64 or (dtype is I32 and not elementwise.holds_data(array)) else None
    return array.astype(dtype.numpy)
