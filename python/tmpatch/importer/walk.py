"""Walking ONNX's protos, into the bodies of If, Loop and the like."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto


def bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Each node, followed by those in its bodies."""
    return [found for node in nodes for found in [node, *all_nodes(n for b in bodies(node) for n in b.node)]]


def all_graphs(graph: GraphProto) -> list[GraphProto]:
    return [graph, *(body for node in all_nodes(graph.node) for body in bodies(node))]
