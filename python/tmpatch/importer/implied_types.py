"""The result types that a model states for an unknown op by way of what reads them.

In `a = vend.Npu(x); y = Relu(a)`, a model that states the type of `y` has stated that of `a`.
"""

from __future__ import annotations

from collections.abc import Mapping

import onnx
from onnx import helper

from tmpatch.importer.graph import Graph, ModelNode
from tmpatch.rewrite.registry import all_rules
from tmpatch.rewrite.schema import find_schema, newest_opsets


def add_implied_types(graph: Graph, opsets: Mapping[str, int]) -> None:
    """The nodes must be sorted. An op that has a rule gets its types from that."""
    custom = [node for node in graph.nodes if node.domain not in newest_opsets()]
    ruled = {rule.domain for rule in all_rules()} if custom else set()
    wanted = [name for node in custom if node.domain not in ruled for name in node.outputs]
    if not wanted:
        return
    readers: dict[str, list[ModelNode]] = {}
    for node in graph.nodes:
        if len(node.inputs) == len(node.outputs) == 1 and _keeps_type(node, opsets):
            readers.setdefault(node.inputs[0], []).append(node)
    for name in wanted:
        alike = [name]
        while alike and not _is_stated(graph, alike[-1]):
            alike += [node.outputs[0] for node in readers.get(alike.pop(), ())]
        if alike:
            graph.types[name] = graph.types[alike[-1]]


def _is_stated(graph: Graph, name: str) -> bool:
    return name in graph.types and (
        graph.types[name].HasField("sequence_type") or graph.types[name].tensor_type.HasField("shape")
    )


def _keeps_type(node: ModelNode, opsets: Mapping[str, int]) -> bool:
    """Whether ONNX's inference gives the result the input's own type, whatever its shape."""
    schema = find_schema(node.domain, node.op, opsets.get(node.domain, 1))
    if schema is None or node.subgraphs or not schema.proto.inputs:
        return False
    formal = schema.proto.inputs[0]
    if formal.type_str != schema.proto.outputs[0].type_str or "tensor(float)" not in formal.types:
        return False
    probe = helper.make_node(node.op, ["x"], ["y"], domain=node.domain)
    probe.attribute.extend(node.attributes.values())
    for shape in ("abc", "abcd"):
        given = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, list(shape))
        try:
            inferred = onnx.shape_inference.infer_node_outputs(schema.proto, probe, {"x": given})
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return False
        if inferred.get("y") != given:
            return False
    return True
