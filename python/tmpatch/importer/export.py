"""Writing a clean `Model` back as a ModelProto."""

from __future__ import annotations

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from tmpatch.importer.attributes import attribute_kind
from tmpatch.importer.graph import Graph, Model, ModelNode
from tmpatch.importer.held_weights import HeldWeights
from tmpatch.importer.reader import as_text
from tmpatch.importer.weights import Weights

# Before this, every initializer had to be an input too.
_OLDEST_IR_VERSION = 4


def export_model(model: Model, held: HeldWeights | None = None) -> ModelProto:
    """It is self-contained, but for what is `held`."""
    proto = ModelProto(
        ir_version=max(model.proto.ir_version, _OLDEST_IR_VERSION),
        producer_name=as_text(model.proto.producer_name),
        producer_version=as_text(model.proto.producer_version),
        metadata_props=model.proto.metadata_props,
    )
    for domain, version in model.opsets.items():
        proto.opset_import.add(domain=domain, version=version)
    _write_graph(model.graph, proto.graph, model.weights, held)
    return proto


def _write_graph(graph: Graph, proto: GraphProto, weights: Weights, held: HeldWeights | None = None) -> None:
    proto.name = graph.name or "main"
    outputs = set(graph.outputs)
    inner = [
        name for node in graph.nodes for name in node.outputs if name in graph.types and name not in outputs
    ]
    for infos, names in (
        (proto.input, graph.inputs),
        (proto.output, graph.outputs),
        (proto.value_info, inner),
    ):
        for name in names:
            infos.add(name=name, type=graph.types.get(name))
    for name, tensor in graph.initializers.items():
        _write_tensor(tensor, name, proto.initializer.add(name=name), weights, held)
    for node in graph.nodes:
        _write_node(node, proto.node.add(), weights)


def _write_node(node: ModelNode, proto: NodeProto, weights: Weights) -> None:
    proto.name, proto.op_type, proto.domain = node.name, node.op, node.domain
    proto.input.extend(node.inputs)
    proto.output.extend(node.outputs)
    for name, original in node.attributes.items():
        attribute = proto.attribute.add()
        kind = attribute_kind(original)
        if kind == AttributeProto.TENSOR:
            _write_tensor(original.t, node.name, attribute.t, weights)
        elif kind == AttributeProto.SPARSE_TENSOR and (node.domain, node.op) == ("", "Constant"):
            _write_tensor(original.sparse_tensor, node.name, attribute.t, weights)
            name, kind = "value", AttributeProto.TENSOR
        else:
            attribute.CopyFrom(original)
        attribute.name, attribute.type = name, kind
    for name, subgraph in node.subgraphs.items():
        _write_graph(subgraph, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g, weights)


def _write_tensor(
    tensor: TensorProto | SparseTensorProto,
    name: str,
    proto: TensorProto,
    weights: Weights,
    held: HeldWeights | None = None,
) -> None:
    if isinstance(tensor, SparseTensorProto):
        tensor = weights.densify(tensor, name)
    proto.data_type = tensor.data_type
    proto.dims.extend(tensor.dims)
    if tensor.data_type == TensorProto.STRING:
        proto.string_data.extend(weights.strings_of(tensor, name))
    elif held:
        held.store(proto, weights.bytes_of(tensor, name))
    else:
        proto.raw_data = bytes(weights.bytes_of(tensor, name))
