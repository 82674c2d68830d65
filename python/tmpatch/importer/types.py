"""ONNX types, as MLIR spells them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from onnx import TensorProto, TypeProto

from tmpatch.graph.dtype import BOOL, BY_CODE

UNTYPED = "vtensor"
_WRAPPERS = ("sequence_type", "optional_type")
_NOT_IN_TORCH = {"float6_e2m3fn": "f6E2M3FN", "float6_e3m2fn": "f6E3M2FN", "int2": "si2", "uint2": "ui2"}


class ElementType(NamedTuple):
    spelling: str
    bits: int
    narrow: bool
    """An 8-bit float or a sub-byte type, whose constants stay packed bytes."""
    in_torch: bool


ELEMENT_TYPES: dict[int, ElementType] = {
    dtype.code: ElementType(
        dtype.mlir or _NOT_IN_TORCH[dtype.name],
        8 if dtype is BOOL else dtype.bits,
        dtype.is_narrow,
        bool(dtype.mlir),
    )
    for dtype in BY_CODE.values()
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
    if kind in _WRAPPERS:
        return f"{kind.removesuffix('_type')}({describe(getattr(proto, kind).elem_type)})"
    return kind.removesuffix("_type")


def wrappers(proto: TypeProto) -> tuple[str, ...]:
    """The sequences and optionals around a type, outermost first."""
    kind = proto.WhichOneof("value")
    return (kind, *wrappers(getattr(proto, kind).elem_type)) if kind in _WRAPPERS else ()


def innermost(proto: TypeProto) -> TypeProto:
    for kind in wrappers(proto):
        proto = getattr(proto, kind).elem_type
    return proto


def element_of(proto: TypeProto | None) -> int:
    """0 where it is not stated."""
    return 0 if proto is None else innermost(proto).tensor_type.elem_type


def with_element(proto: TypeProto, code: int) -> TypeProto:
    copy = TypeProto()
    copy.CopyFrom(proto)
    innermost(copy).tensor_type.elem_type = code
    return copy
