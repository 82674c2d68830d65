"""ONNX types, tensors and attributes as MLIR objects. Needs a current context and location."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from onnx import AttributeProto, TensorProto, TypeProto
from torch_mlir import ir

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph.constants import resource
from tmpatch.importer.graph import ModelNode
from tmpatch.importer.types import ELEMENT_TYPES, spell
from tmpatch.importer.weights import Weights

_LARGEST_INLINE_BYTES = 1024
_LONGEST_BOXED_LIST = 64
_FIELD_KINDS = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
}


def attribute_kind(proto: AttributeProto) -> int:
    """The oldest models leave `type` out."""
    if proto.type:
        return proto.type
    return next(
        (_FIELD_KINDS[field.name] for field, _ in proto.ListFields() if field.name in _FIELD_KINDS), 0
    )


class Converter:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._si64 = ir.IntegerType.get_signed(64)
        self._f32 = ir.F32Type.get()
        self._parsed_types: dict[str, ir.Type] = {}
        self._converted_types: dict[bytes, ir.Type] = {}
        self._integer_lists: dict[tuple[int, ...], ir.Attribute] = {}
        self._resource_names: Counter[str] = Counter()

    def parse_type(self, spelling: str) -> ir.Type:
        if spelling not in self._parsed_types:
            self._parsed_types[spelling] = ir.Type.parse(spelling)
        return self._parsed_types[spelling]

    def type(self, proto: TypeProto) -> ir.Type:
        key = proto.SerializeToString()
        if key not in self._converted_types:
            self._converted_types[key] = self.parse_type(f"!torch.{spell(proto)}")
        return self._converted_types[key]

    def integer(self, value: int) -> ir.Attribute:
        return ir.IntegerAttr.get(self._si64, value)

    def integers(self, values: Iterable[int]) -> ir.Attribute:
        key = tuple(values)
        if key not in self._integer_lists:
            self._integer_lists[key] = ir.ArrayAttr.get([self.integer(value) for value in key])
        return self._integer_lists[key]

    def strings(self, values: Iterable[str | bytes]) -> ir.Attribute:
        return ir.ArrayAttr.get([ir.StringAttr.get(value) for value in values])

    def elements(self, data: memoryview, code: int, shape: Sequence[int], name: str) -> ir.Attribute:
        """A constant's value. A large one becomes a resource, which refers to `data` itself."""
        if len(data) <= _LARGEST_INLINE_BYTES:
            return self._dense(data, code, shape)
        key = re.sub(r"[^A-Za-z0-9_.]", "_", name if name[:1].isalpha() else f"_{name}")
        self._resource_names[key] += 1
        if self._resource_names[key] > 1:
            key = f"{key}_{self._resource_names[key]}"
        # Whoever reads the IR back aligns the data as stated here, wherever in its file it lies now.
        alignment = max(8, ELEMENT_TYPES[code].bits // 8)
        return resource(data, key, self._builtin_type(code, shape), alignment)

    def attribute(self, node: ModelNode, name: str, proto: AttributeProto) -> ir.Attribute:
        kind = attribute_kind(proto)
        match kind:
            case AttributeProto.INT:
                return self.integer(proto.i)
            case AttributeProto.INTS:
                if node.domain and len(proto.ints) > _LONGEST_BOXED_LIST:
                    return ir.DenseI64ArrayAttr.get(proto.ints[:])
                return self.integers(proto.ints[:])
            case AttributeProto.FLOAT:
                return ir.FloatAttr.get(self._f32, proto.f)
            case AttributeProto.FLOATS:
                if node.domain and len(proto.floats) > _LONGEST_BOXED_LIST:
                    return ir.DenseF32ArrayAttr.get(proto.floats[:])
                return ir.ArrayAttr.get([ir.FloatAttr.get(self._f32, value) for value in proto.floats])
            case AttributeProto.STRING:
                return ir.StringAttr.get(proto.s)
            case AttributeProto.STRINGS:
                return self.strings(proto.strings)
            case AttributeProto.TYPE_PROTO:
                return ir.TypeAttr.get(self.type(proto.tp))
            case AttributeProto.TYPE_PROTOS:
                return ir.ArrayAttr.get([ir.TypeAttr.get(self.type(item)) for item in proto.type_protos])
        label = f"{node.name}.{name}"
        match kind:
            case AttributeProto.TENSOR:
                return self._tensor(proto.t, label)
            case AttributeProto.TENSORS:
                return ir.ArrayAttr.get([self._tensor(item, label) for item in proto.tensors])
            case AttributeProto.SPARSE_TENSOR:
                return self._tensor(self.weights.densify(proto.sparse_tensor, label), label)
            case AttributeProto.GRAPHS | AttributeProto.SPARSE_TENSORS:
                raise Unsupported(f"attribute {name!r} of {node} is a list of graphs or of sparse tensors")
        raise InvalidModel(f"attribute {name!r} of {node} has no value")

    def _tensor(self, tensor: TensorProto, name: str) -> ir.Attribute:
        if tensor.data_type == TensorProto.STRING:
            return self.strings(self.weights.strings_of(tensor, name))
        data = self.weights.bytes_of(tensor, name)
        bits = ELEMENT_TYPES[tensor.data_type].bits
        if bits < 8:  # MLIR gives each element a byte.
            data = (self.weights.flat_array(tensor, name).view(np.uint8) & (1 << bits) - 1).data
        return self._dense(data, tensor.data_type, tensor.dims)

    def _dense(self, data: memoryview, code: int, shape: Sequence[int]) -> ir.Attribute:
        content = bytes(map(bool, data)) if code == TensorProto.BOOL else data
        return ir.DenseElementsAttr.get(content, type=self._builtin_type(code, shape))

    def _builtin_type(self, code: int, shape: Sequence[int]) -> ir.Type:
        return self.parse_type(f"tensor<{'x'.join([*map(str, shape), ELEMENT_TYPES[code].spelling])}>")
