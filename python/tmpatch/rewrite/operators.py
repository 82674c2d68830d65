"""How a node's attributes and operands are spelt on a `torch.operator`, and read from one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph import constants
from tmpatch.graph.builder import aten, casting
from tmpatch.graph.builder.tensor import Tensor, type_text
from tmpatch.graph.declared import Declared, parse_type
from tmpatch.graph.dim import Size
from tmpatch.graph.dtype import BY_MLIR_NAME, DType
from tmpatch.graph.node import ATTRIBUTE_PREFIX, GRAPH_NAMES, LOCAL_FUNCTION, NODE_NAME, OP_PREFIX, Node
from tmpatch.graph.trace import Value


def spelt_attributes(node: Node) -> dict[str, Any]:
    if node.mlir_attributes is not None:
        return {
            name: value
            for name, value in node.mlir_attributes.items()
            if name not in (LOCAL_FUNCTION, GRAPH_NAMES)
        }
    spelt = {ATTRIBUTE_PREFIX + name: _spell(value) for name, value in node.attributes.items()}
    return {
        "name": aten.string_attribute(OP_PREFIX + ".".join(filter(None, (node.domain, node.op)))),
        **spelt,
    }


def _spell(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.numpy()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, str):
        return aten.string_attribute(value)
    return aten.float_attribute(value, "f32") if isinstance(value, float) else f"{int(value)} : si64"


class Reader:
    """Reads types and attributes of one MLIR context, each distinct one once."""

    def __init__(self) -> None:
        self._types: dict[ir.Type, Declared] = {}
        self._attributes: dict[ir.Attribute, Any] = {}

    def declared(self, value: ir.Value) -> Declared:
        type = value.type
        declared = self._types.get(type)
        if declared is None:
            declared = self._types[type] = parse_type(str(type))
        return declared

    def output(self, result: ir.Value) -> Declared:
        declared = self.declared(result)
        # Stock's importer writes `none` for a result whose type it does not know.
        return Declared() if not declared and any(True for _ in result.uses) else declared

    def attributes(self, mlir_attributes: dict[str, ir.Attribute]) -> dict[str, Any]:
        values = {}
        for name, attribute in mlir_attributes.items():
            if name.startswith(ATTRIBUTE_PREFIX) and name != NODE_NAME:
                if attribute not in self._attributes:
                    self._attributes[attribute] = _read(attribute)
                value = self._attributes[attribute]
                values[name[len(ATTRIBUTE_PREFIX) :]] = list(value) if isinstance(value, list) else value
        return values


def _read(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr):
        return attribute.value
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="surrogateescape")
    if isinstance(attribute, ir.ArrayAttr):
        return [_read(element) for element in attribute]
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseF32ArrayAttr):
        return list(attribute)
    if isinstance(attribute, ir.TypeAttr):
        return parse_type(str(attribute.value))
    if isinstance(attribute, ir.DenseElementsAttr) or constants.is_resource(attribute):
        return elements_tensor(attribute)
    raise InvalidModel(f"{str(attribute)[:60]} is no ONNX attribute value")


def elements_tensor(attribute: ir.Attribute) -> Tensor:
    """A constant whose elements are read only if a rule asks for them."""
    shape, element = tuple(attribute.type.shape), str(attribute.type.element_type)
    dtype = BY_MLIR_NAME.get(element) or BY_MLIR_NAME.get("s" + element)
    if dtype is None:
        raise Unsupported(f"ONNX has no tensors of {element}")

    def load() -> np.ndarray:
        return constants.read(attribute, dtype, shape)

    def build() -> Value:
        as_stored = element == dtype.storage.mlir
        return aten.literal(attribute if as_stored else load(), type_text(shape, dtype))

    return Tensor(shape, dtype, build, load, is_literal=True)


def tensor_of(value: Value, declared: Declared, sizes: Sequence[Size | None] | None = None) -> Tensor:
    """The tensor that a value of a complete type holds."""
    dtype = declared.dtype
    assert dtype is not None and declared.shape is not None
    shape = aten.fresh_shape(value, declared.shape if sizes is None else sizes)
    if dtype.is_narrow:
        return Tensor(shape, dtype, lambda: casting.convert(value, type_text(shape, dtype), dtype.storage))
    return Tensor(shape, dtype, value)


def true_value(x: Tensor) -> Value:
    """The value under its own element type, which for a narrow type is not the one that rules hold it in."""
    if not x.dtype.is_narrow or x.dtype.mlir is None:
        return x.value
    return casting.convert(x.value, true_type(x.shape, x.dtype), x.dtype)


def true_type(shape: Sequence[Size], dtype: DType) -> str:
    return type_text(shape, dtype).replace(f",{dtype.storage.mlir}>", f",{dtype.mlir}>")
