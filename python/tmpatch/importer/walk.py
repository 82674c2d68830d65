"""Walking ONNX's protos, into the bodies of If, Loop and the like."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto


def bodies(node: NodeProto) -> list[GraphProto]:
    # A slice, since protobuf ends a plain iteration with an exception, which is slow.
    return [attribute.g for attribute in node.attribute[:] if attribute.HasField("g")]


def all_nodes(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Each node, followed by those in its bodies."""
    found = []
    for node in nodes:
        found.append(node)
        for body in bodies(node):
            found += all_nodes(body.node)
    return found


def all_graphs(graph: GraphProto) -> list[GraphProto]:
    return [graph, *(body for node in all_nodes(graph.node) for body in bodies(node))]


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and the names that its bodies take from outside."""
    names = list(filter(None, node.input))
    for body in bodies(node):
        local = {value.name for value in [*body.input, *body.initializer]}
        local.update(name for inner in body.node for name in inner.output)
        used = [name for inner in body.node for name in reads(inner)] + [value.name for value in body.output]
        names += [name for name in used if name not in local]
    return names
