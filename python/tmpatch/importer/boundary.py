"""Gives a graph plain tensors at its boundary, by nodes that unpack its inputs and pack its outputs."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto, TypeProto, helper

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph.dtype import BY_CODE, STRING
from tmpatch.graph.interface import Interface, Value, row_shapes
from tmpatch.importer import types
from tmpatch.importer.graph import Graph, Model, ModelNode, all_nodes
from tmpatch.importer.strings import ML, attribute, index_strings
from tmpatch.rewrite.schema import decoded

_KINDS = {
    (): "tensor",
    ("sequence_type",): "sequence",
    ("optional_type",): "optional",
    ("optional_type", "sequence_type"): "optional_sequence",
}


def flatten_boundary(model: Model) -> Interface | None:
    """Changes the model's graph. Returns how its values cross, unless all cross as they are."""
    graph = model.graph
    table, strings = index_strings(model)
    inputs = [_described(name, graph.types.get(name, TypeProto()), name in strings) for name in graph.inputs]
    for value in inputs:
        _check_input(value, graph.types.get(value.name, TypeProto()))
    maps = _unzip(graph)
    outputs = [
        maps.get(name) or _described(name, graph.types.get(name, TypeProto()), name in strings)
        for name in graph.outputs
    ]
    if all(value.kind == "tensor" for value in (*inputs, *outputs)):
        return None
    builder = _Builder(graph)
    graph.inputs = [name for value in inputs for name in builder.unpack(value)]
    graph.nodes = builder.taken_nodes() + graph.nodes
    graph.outputs = [name for value in outputs for name in builder.pack(value)]
    graph.nodes += builder.taken_nodes()
    return Interface(inputs, outputs, table)


def _described(name: str, proto: TypeProto, is_indexed: bool) -> Value:
    """What cannot cross is called a tensor, and is refused where it is made or read."""
    if is_indexed:
        proto = types.with_element(proto, STRING.code)
    inner, element = types.innermost(proto), types.element_of(proto)
    kind = _KINDS.get(types.wrappers(proto), "tensor") if inner.HasField("tensor_type") else "tensor"
    if kind == "tensor" and (is_indexed or (element in BY_CODE and BY_CODE[element].is_narrow)):
        kind = "codes"
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else decoded(dim.dim_param) or None
        for dim in inner.tensor_type.shape.dim
    ]
    spelt = types.describe(proto).replace("sequence(", "seq(")
    if kind.endswith("sequence"):
        return Value(name, spelt, [], element, kind, shape if inner.tensor_type.HasField("shape") else None)
    return Value(name, spelt, shape, element, kind)


def _check_input(value: Value, proto: TypeProto) -> None:
    if "undefined" in value.type:
        raise InvalidModel(f"input {value.name!r} has no type")
    if value.element not in BY_CODE or (value.kind == "tensor" and not proto.HasField("tensor_type")):
        raise Unsupported(f"input {value.name!r} has type {value.type}, which torch-mlir has no type for")


def _unzip(graph: Graph) -> dict[str, Value]:
    """Each ZipMap that nothing reads passes its scores on as they are. Returns the outputs that those are."""
    zips = [
        node for node in graph.nodes if (node.domain, node.op) == (ML, "ZipMap") and len(node.outputs) == 1
    ]
    read: set[str] = set()
    for node in all_nodes(graph) if zips else ():
        read.update(node.inputs, *(body.outputs for body in node.subgraphs.values()))
    maps = {}
    for node in zips:
        if (name := node.outputs[0]) not in read and (keys := _keys(node)):
            node.domain, node.op, node.attributes = "", "Identity", {}
            graph.types[name] = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
            spelt = f"seq(map({'string' if isinstance(keys[0], str) else 'int64'},tensor(float)))"
            maps[name] = Value(name, spelt, [], TensorProto.FLOAT, "maps", keys=keys)
    return maps


def _keys(node: ModelNode) -> list[int] | list[str]:
    """Empty unless the node has one list of labels, and nothing else."""
    lists = {name: decoded([*each.ints, *each.strings]) for name, each in node.attributes.items()}
    given = [keys for keys in lists.values() if keys]
    return (
        given[0] if len(given) == 1 and lists.keys() <= {"classlabels_int64s", "classlabels_strings"} else []
    )


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes: list[ModelNode] = []
        self._names = {*graph.inputs, *graph.initializers, *graph.types}
        self._names.update(name for node in all_nodes(graph) for name in node.outputs)

    def taken_nodes(self) -> list[ModelNode]:
        """Those that were built since the last call."""
        nodes, self._nodes = self._nodes, []
        return nodes

    def unpack(self, value: Value) -> list[str]:
        """The arguments, and nodes that make the input of them."""
        is_narrow = BY_CODE[value.element].is_narrow
        if not (value.is_optional or value.is_sequence or is_narrow):
            return [value.name]
        shape, shapes = row_shapes(value.item_shape) if value.is_sequence else (value.shape, [])
        if value.is_optional:  # An empty one has no sizes that could equal another input's.
            shape = [size if isinstance(size, int) else None for size in shape]
        arguments = [self._argument(value, "present", TensorProto.BOOL, [])] if value.is_optional else []
        arguments.append(held := self._argument(value, "elements", value.carrier.code, shape))
        if is_narrow:
            (held,) = self._node(value, "FromCodes", [held], to=value.element)
        if value.is_sequence:
            arguments.append(self._argument(value, "shapes", TensorProto.INT64, shapes))
            stated = {} if value.item_shape is None else {"shape": _sizes(value.item_shape, -1)}
            (held,) = self._node(value, "FromRows", [held, arguments[-1]], 1, **stated)
        if value.is_optional:
            self._node(value, "FromFlag", [arguments[0], held])
        self._nodes[-1].outputs = [value.name]
        return arguments

    def pack(self, value: Value) -> list[str]:
        """The results, and nodes that make them of the output."""
        held, flag, shapes = [value.name], [], []
        element = TensorProto.INT64 if value.element == STRING.code else value.element
        if value.is_optional:
            blank = {} if value.is_sequence else {"shape": _sizes(value.shape, 1)}
            *flag, held[0] = self._node(value, "ToFlag", held, 2, dtype=element, **blank)
        if value.is_sequence:
            held[0], *shapes = self._node(value, "ToRows", held, 2, dtype=element)
        if element in BY_CODE and BY_CODE[element].is_narrow:
            held = self._node(value, "ToCodes", held, dtype=element)
        return [*flag, *held, *shapes]

    def _argument(self, value: Value, role: str, element: int, shape: Sequence[int | str | None]) -> str:
        name = self._fresh(f"{value.name}.{role}")
        self._graph.types[name] = helper.make_tensor_type_proto(element, shape)
        return name

    def _node(
        self, value: Value, op: str, inputs: list[str], count: int = 1, **attributes: int | list[int]
    ) -> list[str]:
        outputs = [self._fresh(f"{value.name}.{op}") for _ in range(count)]
        spelt = {name: attribute(name, each) for name, each in attributes.items()}
        self._nodes.append(ModelNode(outputs[0], op, "tmpatch", list(inputs), outputs, spelt))
        return list(outputs)

    def _fresh(self, name: str) -> str:
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def _sizes(shape: Sequence[int | str | None], unknown: int) -> list[int]:
    return [size if isinstance(size, int) else unknown for size in shape]
