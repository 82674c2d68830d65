"""Writing a clean `Model` as a function of `torch.operator` ops, in the form that stock's importer uses."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import MutableMapping, Sequence

from onnx import AttributeProto, SparseTensorProto, TensorProto, helper
from torch_mlir import ir

from tmpatch.errors import InvalidModel
from tmpatch.graph.context import load_dialects, new_context
from tmpatch.graph.interface import ATTRIBUTE as INTERFACE
from tmpatch.graph.node import GRAPH_NAMES, LOCAL_FUNCTION
from tmpatch.importer import types
from tmpatch.importer.attributes import Converter, attribute_kind
from tmpatch.importer.boundary import flatten_boundary
from tmpatch.importer.gradients import connect_gradients
from tmpatch.importer.graph import Graph, Model, ModelNode
from tmpatch.importer.pinning import dim_name
from tmpatch.importer.ranks import require_ranks
from tmpatch.importer.reader import as_text
from tmpatch.importer.training_graphs import connect_pools
from tmpatch.rewrite.schema import pinned_opset

_Values = MutableMapping[str, ir.Value]

_LONGEST_NAME = 201
# Compiled code calls these by name, so a function of the same name would call itself.
_C_LIBRARY_NAME = re.compile(
    r"(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|erfc?|pow|sqrt|cbrt|ceil|floor|trunc|round(even)?"
    r"|rint|nearbyint|fabs|fma|fmod|fmin|fmax)f?|malloc|aligned_alloc|free|abort|puts|printf|mem(cpy|set|move)"
)
# Constant's plain attributes: the element type, and the field that holds the value or the list.
_CONSTANT_FORMS = {
    "value_int": (TensorProto.INT64, "i"),
    "value_ints": (TensorProto.INT64, "ints"),
    "value_float": (TensorProto.FLOAT, "f"),
    "value_floats": (TensorProto.FLOAT, "floats"),
    "value_string": (TensorProto.STRING, "s"),
    "value_strings": (TensorProto.STRING, "strings"),
}


def emit_module(model: Model, context: ir.Context | None) -> ir.Module:
    """The model is used up."""
    require_ranks(model.graph)
    connect_gradients(model.graph)
    connect_pools(model.graph)
    model.interface = flatten_boundary(model)
    if context is None:
        context = new_context()
    else:
        load_dialects(context)
    with context, ir.Location.unknown():
        module = ir.Module.create()
        _Emitter(model).function(module)
    return module


def _symbol_name(graph_name: str) -> str:
    """MLIR quotes any name. But LLVM and IREE keep some prefixes for themselves, and IREE names files after it."""
    usable = graph_name.isprintable() and 0 < len(graph_name.encode()) <= _LONGEST_NAME
    usable = usable and not graph_name.startswith(("__", "llvm."))
    return graph_name if usable and not _C_LIBRARY_NAME.fullmatch(graph_name) else "main"


class _Emitter:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._convert = Converter(model.weights)
        self._untyped = self._convert.parse_type(f"!torch.{types.UNTYPED}")
        self._none_type = self._convert.parse_type("!torch.none")
        self._op_names: dict[str, ir.Attribute] = {}

    def function(self, module: ir.Module) -> None:
        graph = self._model.graph
        function = ir.Operation.create(
            "func.func",
            attributes=self._function_attributes(),
            regions=1,
            loc=ir.Location.name(f"graph:{graph.name}"),
            ip=ir.InsertionPoint(module.body),
        )
        results = self._region(graph, function.regions[0], {}, "func.return")
        signature = ir.FunctionType.get(
            self._types_of(graph.inputs, graph), [value.type for value in results]
        )
        function.attributes["function_type"] = ir.TypeAttr.get(signature)

    def _function_attributes(self) -> dict[str, ir.Attribute]:
        graph, proto, convert = self._model.graph, self._model.proto, self._convert
        # Stock refuses a function that has no default opset, even if no op needs one.
        versions = {"": pinned_opset("")} | self._model.opsets
        opsets = {domain: convert.integer(version) for domain, version in versions.items()}
        meta = {
            "opset_version": opsets.pop(""),
            "ir_version": convert.integer(proto.ir_version),
            "producer_name": ir.StringAttr.get(as_text(proto.producer_name)),
            "producer_version": ir.StringAttr.get(as_text(proto.producer_version)),
        }
        if opsets:
            meta["opset_versions"] = ir.DictAttr.get(opsets)
        dim_names = [list(map(dim_name, graph.types[name].tensor_type.shape.dim)) for name in graph.inputs]
        if any(map(any, dim_names)):
            meta["input_dims"] = ir.ArrayAttr.get([convert.strings(names) for names in dim_names])
        attributes = {f"torch.onnx_meta.{key}": value for key, value in meta.items()}
        if self._model.interface:
            attributes[INTERFACE] = ir.StringAttr.get(self._model.interface.to_json())
        return attributes | {"sym_name": ir.StringAttr.get(_symbol_name(graph.name))}

    def _types_of(self, names: list[str], graph: Graph) -> list[ir.Type]:
        stated, convert = graph.types, self._convert.type
        return [
            self._none_type if not name else convert(stated[name]) if name in stated else self._untyped
            for name in names
        ]

    def _region(self, graph: Graph, region: ir.Region, values: _Values, terminator: str) -> list[ir.Value]:
        locations = [ir.Location.name(name) for name in graph.inputs]
        block = region.blocks.append(*self._types_of(graph.inputs, graph), arg_locs=locations)
        values.update(zip(graph.inputs, block.arguments))
        with ir.InsertionPoint(block):
            for name, tensor in graph.initializers.items():
                values[name] = self._constant(tensor, name)
            if any("" in node.inputs for node in graph.nodes):
                values[""] = ir.Operation.create("torch.constant.none", [self._none_type]).result
            for node in graph.nodes:
                self._node(node, graph, values)
            results = [values[name] for name in graph.outputs]
            ir.Operation.create(terminator, operands=results)
        return results

    def _node(self, node: ModelNode, graph: Graph, values: _Values) -> None:
        if node.op == "Constant" and not node.domain:
            values[node.outputs[0]] = self._constant(_constant_value(node), node.name)
            return
        op = f"{node.domain}.{node.op}" if node.domain else node.op
        operands = [values[name] for name in node.inputs]
        if op == "ConstantOfShape" and (fill := self._narrow_fill(node)) is not None:
            op, operands, attributes = "tmpatch.Fill", [fill, *operands], {}
        else:
            attributes = {
                f"torch.onnx.{name}": self._convert.attribute(node, name, proto)
                for name, proto in node.attributes.items()
            }
        if node.subgraphs and node.domain:
            # The standard's graphs are all required, so their order names them. Another domain's may be optional.
            names = [ir.StringAttr.get(name) for name in sorted(node.subgraphs)]
            attributes[GRAPH_NAMES] = ir.ArrayAttr.get(names)
        if node.is_call:
            attributes[LOCAL_FUNCTION] = ir.UnitAttr.get()
        result_types = self._types_of(node.outputs, graph)
        operator = self._operator(op, node.name, result_types, operands, attributes, len(node.subgraphs))
        if node.subgraphs:
            for name, region in zip(sorted(node.subgraphs), operator.regions):
                self._region(node.subgraphs[name], region, ChainMap({}, values), "torch.operator_terminator")
        if len(result_types) == 1:
            values[node.outputs[0]] = operator.result
        else:
            values.update((name, value) for name, value in zip(node.outputs, operator.results) if name)

    def _operator(
        self,
        op: str,
        name: str,
        result_types: list[ir.Type],
        operands: list[ir.Value],
        attributes: dict[str, ir.Attribute],
        regions: int = 0,
    ) -> ir.Operation:
        if op not in self._op_names:
            self._op_names[op] = ir.StringAttr.get(f"onnx.{op}")
        attributes["name"] = self._op_names[op]
        location = ir.Location.name(name)
        return ir.Operation.create(
            "torch.operator", result_types, operands, attributes, None, regions, location
        )

    def _narrow_fill(self, node: ModelNode) -> ir.Value | None:
        """ConstantOfShape's value as a scalar constant, if its type is one that only constants can carry."""
        tensor = node.attributes.get("value", AttributeProto()).t
        if tensor.data_type not in types.ELEMENT_TYPES or not types.ELEMENT_TYPES[tensor.data_type].narrow:
            return None
        if any(size != 1 for size in tensor.dims):
            raise InvalidModel(f"the value of {node} must have one element")
        data = bytes(self._model.weights.bytes_of(tensor, node.name))
        return self._constant(TensorProto(data_type=tensor.data_type, raw_data=data), node.name)

    def _constant(self, tensor: TensorProto | SparseTensorProto, name: str) -> ir.Value:
        weights, convert = self._model.weights, self._convert
        if isinstance(tensor, SparseTensorProto):
            tensor = weights.densify(tensor, name)
        code, shape = tensor.data_type, tensor.dims[:]

        def emit(
            op: str, code: int, shape: Sequence[int], /, *operands: ir.Value, **named: ir.Attribute
        ) -> ir.Value:
            result_type = convert.parse_type(f"!torch.{types.spell_tensor(code, shape)}")
            attributes = {f"torch.onnx.{key}": value for key, value in named.items()}
            return self._operator(op, name, [result_type], list(operands), attributes).result

        if code == TensorProto.STRING:
            return emit(
                "Constant", code, shape, value_strings=convert.strings(weights.strings_of(tensor, name))
            )
        data = weights.bytes_of(tensor, name)
        if not types.ELEMENT_TYPES[code].narrow:
            return emit("Constant", code, shape, value=convert.elements(data, code, shape, name))
        as_bytes = TensorProto.UINT8, [len(data)]
        packed = emit("Constant", *as_bytes, value=convert.elements(data, *as_bytes, name))
        return emit(
            "tmpatch.FromBytes", code, shape, packed, to=convert.integer(code), shape=convert.integers(shape)
        )


def _constant_value(node: ModelNode) -> TensorProto | SparseTensorProto:
    if node.inputs or len(node.outputs) != 1 or len(node.attributes) != 1 or node.subgraphs:
        raise InvalidModel(f"{node} must have no input, one output and one value attribute")
    [(name, proto)] = node.attributes.items()
    if name == "value" and attribute_kind(proto) == AttributeProto.TENSOR:
        return proto.t
    if name == "sparse_value" and proto.HasField("sparse_tensor"):
        return proto.sparse_tensor
    if name in _CONSTANT_FORMS:
        code, field = _CONSTANT_FORMS[name]
        if attribute_kind(proto) == getattr(AttributeProto, name.removeprefix("value_").upper()):
            is_list = name.endswith("s")
            items = getattr(proto, field)[:] if is_list else [getattr(proto, field)]
            tensor = TensorProto(data_type=code, dims=[len(items)] if is_list else [])
            getattr(tensor, helper.tensor_dtype_to_field(code)).extend(items)
            return tensor
    raise InvalidModel(f"attribute {name!r} of {node} is not a value that Constant takes")
