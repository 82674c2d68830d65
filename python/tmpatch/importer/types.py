"""ONNX types, as MLIR spells them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from onnx import TensorProto, TypeProto

UNTYPED = "vtensor"


class ElementType(NamedTuple):
    spelling: str
    bits: int
    narrow: bool = False
    """An 8-bit float or a sub-byte type, whose constants stay packed bytes."""
    in_torch: bool = True


ELEMENT_TYPES: dict[int, ElementType] = {
    TensorProto.BOOL: ElementType("i1", 8),
    TensorProto.INT8: ElementType("si8", 8),
    TensorProto.INT16: ElementType("si16", 16),
    TensorProto.INT32: ElementType("si32", 32),
    TensorProto.INT64: ElementType("si64", 64),
    TensorProto.UINT8: ElementType("ui8", 8),
    TensorProto.UINT16: ElementType("ui16", 16),
    TensorProto.UINT32: ElementType("ui32", 32),
    TensorProto.UINT64: ElementType("ui64", 64),
    TensorProto.FLOAT16: ElementType("f16", 16),
    TensorProto.BFLOAT16: ElementType("bf16", 16),
    TensorProto.FLOAT: ElementType("f32", 32),
    TensorProto.DOUBLE: ElementType("f64", 64),
    TensorProto.COMPLEX64: ElementType("complex<f32>", 64),
    TensorProto.COMPLEX128: ElementType("complex<f64>", 128),
    TensorProto.STRING: ElementType("!torch.str", 0),
    TensorProto.FLOAT8E4M3FN: ElementType("f8E4M3FN", 8, narrow=True),
    TensorProto.FLOAT8E4M3FNUZ: ElementType("f8E4M3FNUZ", 8, narrow=True),
    TensorProto.FLOAT8E5M2: ElementType("f8E5M2", 8, narrow=True),
    TensorProto.FLOAT8E5M2FNUZ: ElementType("f8E5M2FNUZ", 8, narrow=True),
    TensorProto.FLOAT8E8M0: ElementType("f8E8M0FNU", 8, narrow=True),
    TensorProto.FLOAT6E2M3: ElementType("f6E2M3FN", 6, narrow=True, in_torch=False),
    TensorProto.FLOAT6E3M2: ElementType("f6E3M2FN", 6, narrow=True, in_torch=False),
    TensorProto.FLOAT4E2M1: ElementType("f4E2M1FN", 4, narrow=True),
    TensorProto.INT4: ElementType("si4", 4, narrow=True),
    TensorProto.UINT4: ElementType("ui4", 4, narrow=True),
    TensorProto.INT2: ElementType("si2", 2, narrow=True, in_torch=False),
    TensorProto.UINT2: ElementType("ui2", 2, narrow=True, in_torch=False),
}


def spell_tensor(code: int, shape: Iterable[int] | None) -> str:
    """A torch type without its `!torch.` prefix. A negative size is dynamic, and no shape is any rank."""
    element = ELEMENT_TYPES.get(code)
    if element is None or not element.in_torch:
        return UNTYPED
    sizes = "*" if shape is None else f"[{','.join('?' if size < 0 else str(size) for size in shape)}]"
    return f"vtensor<{sizes},{element.spelling}>"


def spell(proto: TypeProto) -> str:
    """As `spell_tensor`, for any type. What is unknown, or unknown to torch, is `UNTYPED`."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            shape = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
            return spell_tensor(tensor.elem_type, shape if tensor.HasField("shape") else None)
        case "sequence_type":
            return f"list<{spell(proto.sequence_type.elem_type)}>"
        case "optional_type":
            return f"optional<{spell(proto.optional_type.elem_type)}>"
    return UNTYPED


def describe(proto: TypeProto) -> str:
    """The type's kind in ONNX's words, for a message."""
    kind = proto.WhichOneof("value") or "undefined"
    if kind == "tensor_type":
        code = proto.tensor_type.elem_type
        known = code in TensorProto.DataType.values()
        return f"tensor({TensorProto.DataType.Name(code).lower() if known else code})"
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({describe(getattr(proto, kind).elem_type)})"
    return kind.removesuffix("_type")
