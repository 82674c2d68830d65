"""Reading a ModelProto into a clean `Model`, with its local functions inlined."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.files import StrPath
from tmpatch.importer.graph import (
    Graph,
    Model,
    ModelNode,
    is_gradient,
    name_nodes,
    rename_values,
    sort_and_prune,
)
from tmpatch.importer.implied_types import add_implied_types
from tmpatch.importer.lapses import tidy_constants
from tmpatch.importer.pinning import pin_constants, pin_inputs, unscalar_inputs
from tmpatch.importer.protos import MAX_GRAPH_DEPTH, TOO_DEEP, open_model
from tmpatch.importer.quantized_io import move_quantization_out
from tmpatch.importer.ranks import settle_ranks
from tmpatch.importer.sources import Constants, Dims, InputShapes, Source
from tmpatch.importer.training_graphs import return_changed_inputs
from tmpatch.importer.walk import bodies
from tmpatch.report import Lapse, NodeInfo
from tmpatch.rewrite.choices import Identity
from tmpatch.rewrite.registry import all_rules
from tmpatch.rewrite.schema import find_schema, pinned_opset

MAX_CALL_DEPTH = 100
MAX_INLINED_NODES = 1_000_000

_CONTRIB = "com.microsoft"

_FunctionKey = tuple[str, str, str]


def read_model(
    source: Source,
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    constants: Constants | None = None,
    data_dir: StrPath | None = None,
    keeps_call: Callable[[Identity], bool] = lambda call: False,
    quantized_io: bool = False,
) -> Model:
    proto, weights = open_model(source, data_dir)
    reader = _Reader(proto, keeps_call)
    graph = reader.read_graph(proto.graph, _Scope(), depth=0)
    if not graph.outputs:
        raise InvalidModel("the model's graph has no outputs")
    name_nodes(graph)
    return_changed_inputs(graph)
    sort_and_prune(graph, outer={})
    add_implied_types(graph, reader.opsets)
    for name in unscalar_inputs(graph, input_shapes or {}):
        reader.warn(
            None, f"input {name!r} is declared as a scalar, but is given another rank, as onnxruntime allows"
        )
    pin_inputs(graph, dims or {}, input_shapes or {})
    pinned = pin_constants(graph, proto, constants or {})
    settle_ranks(graph, reader.warn)
    model = Model(proto, graph, reader.opsets, weights, pinned, reader.warnings())
    if quantized_io:
        move_quantization_out(model)
    return model


def as_text(value: str | bytes) -> str:
    """Protobuf hands a string over as bytes if it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _domain(spelling: str | bytes) -> str:
    return "" if spelling == "ai.onnx" else as_text(spelling)


def _key(domain: str, name: str, overload: str) -> _FunctionKey:
    return _domain(domain), as_text(name), as_text(overload)


def _read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """Where a domain is listed twice, the last one counts, as in onnxruntime."""
    return {_domain(entry.domain): entry.version for entry in imports}


@dataclass
class _Scope:
    """What names and attribute references mean inside one call of a function. The default is no call."""

    prefix: str = ""
    values: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, tuple[AttributeProto, _Scope]] = field(default_factory=dict)
    opsets: dict[str, int] = field(default_factory=dict)

    def rename(self, name: str | bytes) -> str:
        name = as_text(name)
        return self.values.get(name, self.prefix + name) if name else ""

    def inside(self, graph: GraphProto) -> _Scope:
        """The names that a graph defines hide the function's inputs and outputs."""
        own = [each.name for each in (*graph.input, *graph.initializer)]
        own += [tensor.values.name for tensor in graph.sparse_initializer]
        hidden = set(map(as_text, own + [name for node in graph.node for name in node.output]))
        return replace(
            self, values={name: value for name, value in self.values.items() if name not in hidden}
        )

    def rename_all(self, names: list[str]) -> list[str]:
        if self.prefix or bytes in map(type, names):
            return [self.rename(name) for name in names]
        return names


class _Reader:
    def __init__(self, model: ModelProto, keeps_call: Callable[[Identity], bool]) -> None:
        self._keeps_call = keeps_call
        self.opsets = _read_opsets(model.opset_import)
        if not self.opsets and 0 < model.ir_version < 3:  # These predate opset imports.
            self.opsets[""] = 1
        if self.opsets.get("", 1) < 1:
            raise InvalidModel(f"the model imports the impossible opset {self.opsets['']}")
        self._functions = {
            _key(function.domain, function.name, function.overload): function
            for function in model.functions
            if not _is_an_op(_domain(function.domain), as_text(function.name))
        }
        self._function_sizes: dict[_FunctionKey, int] = {}
        self._calls: dict[str, int] = {}
        self._call_depth = 0
        self._inlined_nodes = 0
        self._lapses: list[tuple[ModelNode | None, str]] = []
        if as_text(model.producer_name).startswith("ORTM"):
            self.warn(
                None,
                "its producer's name begins with 'ORTM', so onnxruntime takes its bytes for an .ort file",
            )
        if self._functions:
            _check_inlined_size(self._inlined_size(model.graph.node, callers=()) - len(model.graph.node))

    def warn(self, node: ModelNode | None, message: str) -> None:
        self._lapses.append((node, message))

    def warnings(self) -> list[Lapse]:
        """Call it once the nodes have their names."""

        def info(node: ModelNode) -> NodeInfo:
            name = node.name or f"{node.op}_{node.outputs[0]}"
            return NodeInfo(name, node.op, node.domain, self.opsets[node.domain], name, ())

        return [Lapse(info(node) if node else None, message) for node, message in self._lapses]

    def read_graph(self, proto: GraphProto, scope: _Scope, depth: int) -> Graph:
        if depth > MAX_GRAPH_DEPTH:
            raise Unsupported(TOO_DEEP)
        if scope.values:
            scope = scope.inside(proto)
        rename = scope.rename
        graph = Graph(as_text(proto.name), [], [rename(output.name) for output in proto.output], {}, {}, [])
        graph.initializers.update((rename(tensor.name), tensor) for tensor in proto.initializer)
        graph.initializers.update((rename(tensor.values.name), tensor) for tensor in proto.sparse_initializer)
        graph.inputs = [name for info in proto.input if (name := rename(info.name)) not in graph.initializers]
        for infos in (proto.value_info, proto.output, proto.input):
            graph.types.update((rename(info.name), info.type) for info in infos if info.HasField("type"))
        self._read_nodes(proto.node, scope, depth, graph.nodes)
        if len(graph.initializers) < len(proto.initializer) + len(proto.sparse_initializer):
            self.warn(None, "two initializers have one name, so the last counts, as in onnxruntime")
        tidy_constants(graph, depth > 0, self.warn)
        return graph

    def _read_nodes(
        self, protos: Iterable[NodeProto], scope: _Scope, depth: int, nodes: list[ModelNode]
    ) -> None:
        for proto in protos:
            inputs, outputs = scope.rename_all(proto.input[:]), scope.rename_all(proto.output[:])
            if proto.op_type == "BatchNormalization" and not any(outputs[1:]):
                del outputs[1:]  # Before opset 14, their number tells training from inference.
            node = ModelNode(
                as_text(proto.name), as_text(proto.op_type), _domain(proto.domain), inputs, outputs
            )
            if scope.prefix:
                node.name = node.name and scope.prefix + node.name
                self._inlined_nodes += 1
                _check_inlined_size(self._inlined_nodes)
            attributes = _bind_attributes(proto, scope) if proto.attribute else {}
            if (
                self._functions
                and (key := (node.domain, node.op, as_text(proto.overload))) in self._functions
            ):
                read = (
                    self._keep_call if self._keeps_call((node.name, node.domain, node.op)) else self._inline
                )
                read(node, attributes, self._functions[key], depth, nodes)
                continue
            if not node.op or "." in node.op:
                raise InvalidModel(f"node {node.name!r} has the malformed op type {node.op!r}")
            if scope.prefix or node.domain not in self.opsets:
                self._reconcile_opset(node, scope)
            for name, (attribute, home) in attributes.items():
                if attribute.HasField("g"):
                    node.subgraphs[name] = self.read_graph(attribute.g, home, depth + 1)
                else:
                    node.attributes[name] = attribute
            if scope.prefix and is_gradient(node):
                rename_values(node, scope.rename)
            nodes.append(node)

    def _reconcile_opset(self, node: ModelNode, scope: _Scope) -> None:
        """See that the model has an opset for the node. As in onnxruntime, that counts, and not its function's."""
        wanted = scope.opsets.get(node.domain)
        if node.domain not in self.opsets:
            if not wanted and not node.domain:
                raise InvalidModel(
                    f"the model uses {node.op}, but imports no opset of the default domain; is it truncated?"
                )
            # onnxruntime lets a model leave the other domains out.
            self.opsets[node.domain] = wanted or pinned_opset(node.domain)
        actual = self.opsets[node.domain]
        if wanted and wanted != actual and _schema_version(node, wanted) != _schema_version(node, actual):
            self.warn(
                node,
                f"its function has opset {wanted}, where the op has another version than at the model's "
                f"opset {actual}; it is read at {actual}, as in onnxruntime",
            )

    def _keep_call(
        self,
        call: ModelNode,
        attributes: dict[str, tuple[AttributeProto, _Scope]],
        function: FunctionProto,
        depth: int,
        nodes: list[ModelNode],
    ) -> None:
        """The inlined body becomes the call's graph, which gives the types of its results."""
        body = Graph(call.op, [], [name and f"{name}#result" for name in call.outputs], {}, {}, [])
        self._inline(replace(call, outputs=body.outputs), attributes, function, depth + 1, body.nodes)
        if not all(body.outputs) or any(attribute.HasField("g") for attribute, _ in attributes.values()):
            raise Unsupported(f"{call} cannot be kept: it leaves an output out, or passes a graph")
        call.attributes = {as_text(default.name): default for default in function.attribute_proto}
        call.attributes |= {name: attribute for name, (attribute, _) in attributes.items()}
        call.subgraphs, call.is_call = {"body": body}, True
        self.opsets.setdefault(call.domain, 1)
        nodes.append(call)

    def _inline(
        self,
        call: ModelNode,
        attributes: dict[str, tuple[AttributeProto, _Scope]],
        function: FunctionProto,
        depth: int,
        nodes: list[ModelNode],
    ) -> None:
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise InvalidModel(f"{call} has more inputs or outputs than the function that it calls")
        stem = call.name or call.op
        count = self._calls[stem] = self._calls.get(stem, 0) + 1
        scope = _Scope(f"{stem}#{count}/", opsets=_read_opsets(function.opset_import))
        scope.attributes = {as_text(default.name): (default, scope) for default in function.attribute_proto}
        scope.attributes |= attributes
        formal_inputs = [as_text(name) for name in function.input]
        scope.values = dict.fromkeys(formal_inputs, "") | dict(zip(formal_inputs, call.inputs))
        for formal, actual in zip(map(as_text, function.output), call.outputs):
            if actual and formal in scope.values:  # It returns an input, or one value twice.
                nodes.append(ModelNode("", "Identity", "", [scope.values[formal]], [actual]))
            elif actual:
                scope.values[formal] = actual
        self._call_depth += 1
        _check_call_depth(self._call_depth)
        self._read_nodes(function.node, scope, depth, nodes)
        self._call_depth -= 1

    def _inlined_size(self, protos: Iterable[NodeProto], callers: tuple[_FunctionKey, ...]) -> int:
        """Count without expanding, so that recursion and exponential growth are refused at once."""
        size = 0
        pending = list(protos)
        while pending:
            proto = pending.pop()
            pending += [node for body in bodies(proto) for node in body.node]
            key = _key(proto.domain, proto.op_type, proto.overload)
            if key in self._functions and key not in self._function_sizes:
                if key in callers:
                    raise InvalidModel(f"function {key[1]!r} is recursive, which ONNX forbids")
                _check_call_depth(len(callers) + 1)
                self._function_sizes[key] = self._inlined_size(self._functions[key].node, (*callers, key))
            size += 1 + self._function_sizes.get(key, 0)
        return size


def _is_an_op(domain: str, name: str) -> bool:
    """As in onnxruntime, an op that it has comes before a local function of that name."""
    if onnx.defs.has(name, domain):
        return True
    return domain == _CONTRIB and any(rule.domain == domain and rule.op == name for rule in all_rules())


def _bind_attributes(proto: NodeProto, scope: _Scope) -> dict[str, tuple[AttributeProto, _Scope]]:
    """Each attribute, with the scope that it was written in. A reference to nothing leaves it out."""
    bound = {}
    for attribute in proto.attribute:
        name, reference = as_text(attribute.name), as_text(attribute.ref_attr_name)
        if not reference:
            bound[name] = attribute, scope
        elif not scope.prefix:
            raise InvalidModel(f"attribute {name!r} of node {proto.name!r} is a reference outside a function")
        elif reference in scope.attributes:
            bound[name] = scope.attributes[reference]
    return bound


def _schema_version(node: ModelNode, opset: int) -> int | None:
    schema = find_schema(node.domain, node.op, opset)
    return schema.version if schema else None


def _check_inlined_size(nodes: int) -> None:
    if nodes > MAX_INLINED_NODES:
        raise Unsupported(f"the model's functions expand beyond the limit of {MAX_INLINED_NODES:,} nodes")


def _check_call_depth(depth: int) -> None:
    if depth > MAX_CALL_DEPTH:
        raise Unsupported(f"function calls are nested beyond the limit of {MAX_CALL_DEPTH} levels")
