"""What onnxruntime lets a graph get away with, tidied in the same way and noted for a warning."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorProto

from tmpatch.importer.graph import Graph, ModelNode

Warn = Callable[[ModelNode | None, str], None]

_VALUE_PREFIXES = ("value", "sparse_value")


def tidy_constants(graph: Graph, is_body: bool, warn: Warn) -> None:
    """onnxruntime makes each Constant an initializer, and of those with one name keeps the last."""
    last: dict[str, ModelNode] = {}
    taken = {*graph.inputs, *graph.initializers}
    for node in filter(_is_constant, graph.nodes):
        name = node.outputs[0]
        if name in last or name in taken:
            warn(node, f"{name!r} is defined twice, so the last constant counts, as in onnxruntime")
        last[name] = node
        _drop_stray_attributes(node, warn)
    if last:
        graph.nodes = [n for n in graph.nodes if not _is_constant(n) or last[n.outputs[0]] is n]
        graph.inputs = [name for name in graph.inputs if name not in last or is_body]
        graph.initializers = {name: each for name, each in graph.initializers.items() if name not in last}
    for name, node in last.items():
        if "value" in node.attributes and _is_stale(graph, name, node.attributes["value"].t):
            warn(node, f"{name!r} is declared with another type or shape than its value, which counts")
    for name, tensor in graph.initializers.items():
        if isinstance(tensor, TensorProto) and _is_stale(graph, name, tensor):
            warn(None, f"{name!r} is declared with another type or shape than its value, which counts")


def _is_constant(node: ModelNode) -> bool:
    return node.op == "Constant" and not node.domain and len(node.outputs) == 1


def _drop_stray_attributes(node: ModelNode, warn: Warn) -> None:
    """onnxruntime takes the first attribute for the value, whatever its name, so only later ones are harmless."""
    names = list(node.attributes)
    if len(names) > 1 and names[0].startswith(_VALUE_PREFIXES):
        for name in names[1:]:
            if not name.startswith(_VALUE_PREFIXES):
                warn(node, f"the op has no attribute '{name}', so it is ignored, as in onnxruntime")
                del node.attributes[name]


def _is_stale(graph: Graph, name: str, tensor: TensorProto) -> bool:
    if name not in graph.types:
        return False
    stated = graph.types[name].tensor_type
    if stated.elem_type not in (0, tensor.data_type):
        return True
    dims = stated.shape.dim
    return stated.HasField("shape") and (
        len(dims) != len(tensor.dims) or any(0 < d.dim_value != size for d, size in zip(dims, tensor.dims))
    )
