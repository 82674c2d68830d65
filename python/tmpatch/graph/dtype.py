"""Element types, and the one policy for which type sums are accumulated in."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from tmpatch.errors import InvalidModel

Kind = Literal["float", "signed", "unsigned", "bool", "complex", "string"]

BY_CODE: dict[int, DType] = {}
BY_MLIR_NAME: dict[str, DType] = {}


class DType:
    """An ONNX element type. There is one object for each, so compare with `is`."""

    def __init__(self, code: int, name: str, onnx_name: str, mlir: str | None, kind: Kind, bits: int) -> None:
        self.code = code
        self.name = name
        self.onnx_name = onnx_name
        self.mlir = mlir
        self.kind = kind
        self.bits = bits
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")
        self.is_unsigned = kind == "unsigned"
        self.is_half = self.is_float and bits == 16
        self.is_narrow = bits < 16 if self.is_float else self.is_integer and bits < 8
        BY_CODE[code] = self
        if mlir:
            BY_MLIR_NAME[mlir] = self

    @staticmethod
    def from_onnx(code: int) -> DType:
        """The type with this `TensorProto.DataType` code."""
        if code not in BY_CODE:
            raise InvalidModel(f"{code} is not an ONNX element type")
        return BY_CODE[code]

    @staticmethod
    def from_numpy(dtype: np.dtype[Any]) -> DType:
        return STRING if dtype.kind in "OSU" else _BY_NAME[dtype.name]

    @property
    def numpy(self) -> np.dtype[Any]:
        if self.is_narrow or self is BF16:
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.name))
        return np.dtype(object if self is STRING else self.name)

    @property
    def storage(self) -> DType:
        """The type that holds these values inside a graph: few ops lower on the narrow types."""
        if not self.is_narrow:
            return self
        return F32 if self.is_float else U8 if self.is_unsigned else I8

    @property
    def accumulator(self) -> DType:
        """The type to compute in: float32 for every float that is smaller."""
        return F32 if self.is_float and self.bits < 32 else self

    @property
    def lowest(self) -> int | float:
        """The value that no other is below; minus infinity for a float."""
        return -np.inf if self.is_float else -(1 << self.bits - 1) if self.kind == "signed" else 0

    @property
    def highest(self) -> int | float:
        return np.inf if self.is_float else (1 << self.bits - (self.kind == "signed")) - 1

    def __repr__(self) -> str:
        return self.name


F32 = DType(1, "float32", "float", "f32", "float", 32)
U8 = DType(2, "uint8", "uint8", "ui8", "unsigned", 8)
I8 = DType(3, "int8", "int8", "si8", "signed", 8)
U16 = DType(4, "uint16", "uint16", "ui16", "unsigned", 16)
I16 = DType(5, "int16", "int16", "si16", "signed", 16)
I32 = DType(6, "int32", "int32", "si32", "signed", 32)
I64 = DType(7, "int64", "int64", "si64", "signed", 64)
STRING = DType(8, "string", "string", "!torch.str", "string", 0)
BOOL = DType(9, "bool", "bool", "i1", "bool", 1)
F16 = DType(10, "float16", "float16", "f16", "float", 16)
F64 = DType(11, "float64", "double", "f64", "float", 64)
U32 = DType(12, "uint32", "uint32", "ui32", "unsigned", 32)
U64 = DType(13, "uint64", "uint64", "ui64", "unsigned", 64)
DType(14, "complex64", "complex64", "complex<f32>", "complex", 64)
DType(15, "complex128", "complex128", "complex<f64>", "complex", 128)
BF16 = DType(16, "bfloat16", "bfloat16", "bf16", "float", 16)
DType(17, "float8_e4m3fn", "float8e4m3fn", "f8E4M3FN", "float", 8)
DType(18, "float8_e4m3fnuz", "float8e4m3fnuz", "f8E4M3FNUZ", "float", 8)
DType(19, "float8_e5m2", "float8e5m2", "f8E5M2", "float", 8)
DType(20, "float8_e5m2fnuz", "float8e5m2fnuz", "f8E5M2FNUZ", "float", 8)
DType(21, "uint4", "uint4", "ui4", "unsigned", 4)
DType(22, "int4", "int4", "si4", "signed", 4)
DType(23, "float4_e2m1fn", "float4e2m1", "f4E2M1FN", "float", 4)
DType(24, "float8_e8m0fnu", "float8e8m0", "f8E8M0FNU", "float", 8)
DType(25, "uint2", "uint2", None, "unsigned", 2)
DType(26, "int2", "int2", None, "signed", 2)
DType(27, "float6_e2m3fn", "float6e2m3", None, "float", 6)
DType(28, "float6_e3m2fn", "float6e3m2", None, "float", 6)

_BY_NAME = {dtype.name: dtype for dtype in BY_CODE.values()}
SIGNED_BY_BITS = {8: I8, 16: I16, 32: I32, 64: I64}


def promote(a: DType, b: DType) -> DType:
    """The type of arithmetic on two tensors: floats win over integers, and wide over narrow."""
    a, b = a.storage, b.storage
    if a is b:
        return a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_half and b.is_half:
        return F32
    if {a.kind, b.kind} == {"signed", "unsigned"}:
        signed, unsigned = (b, a) if a.is_unsigned else (a, b)
        return SIGNED_BY_BITS[max(signed.bits, min(64, 2 * unsigned.bits))]
    return a if a.bits > b.bits else b
