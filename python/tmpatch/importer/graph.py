"""A light view of an ONNX graph that can be sorted, pruned and renamed without touching the protos."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from onnx import AttributeProto, ModelProto, SparseTensorProto, TensorProto, TypeProto, helper

from tmpatch.errors import InvalidModel
from tmpatch.graph.interface import Interface
from tmpatch.importer.weights import Weights
from tmpatch.report import Lapse, Quantization

_NOT_A_NODE = -1


@dataclass(slots=True)
class ModelNode:
    name: str
    op: str
    domain: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, AttributeProto] = field(default_factory=dict)
    subgraphs: dict[str, Graph] = field(default_factory=dict)
    is_call: bool = False
    """Whether it calls a local function that is kept."""

    def __str__(self) -> str:
        return f"{self.op} node {self.name!r}"


@dataclass(slots=True)
class Graph:
    name: str
    inputs: list[str]
    outputs: list[str]
    initializers: dict[str, TensorProto | SparseTensorProto]
    types: dict[str, TypeProto]
    nodes: list[ModelNode]


@dataclass
class Model:
    proto: ModelProto
    """Only its metadata counts: its graph is the original, and may lack its weights."""
    graph: Graph
    opsets: dict[str, int]
    weights: Weights
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    """The inputs that the user pinned to a value. They are initializers now."""
    warnings: list[Lapse] = field(default_factory=list)
    quantization: list[Quantization] = field(default_factory=list)
    """Of the inputs and outputs that the caller quantises and dequantises."""
    interface: Interface | None = None
    """Set when the graph's boundary is flattened to plain tensors."""


def is_gradient(node: ModelNode) -> bool:
    return node.op == "Gradient" and node.domain == "ai.onnx.preview.training"


def named_values(gradient: ModelNode) -> dict[str, list[str]]:
    """The values that a Gradient node names in its attributes."""
    given = {key: gradient.attributes.get(key, AttributeProto()) for key in ("xs", "zs", "y")}
    return {
        key: [name.decode(errors="backslashreplace") for name in (*each.strings, each.s) if name]
        for key, each in given.items()
    }


def rename_values(gradient: ModelNode, rename: Callable[[str], str]) -> None:
    for key, names in named_values(gradient).items():
        if names:
            new = list(map(rename, names))
            gradient.attributes[key] = helper.make_attribute(key, new[0] if key == "y" else new)


def all_nodes(graph: Graph) -> Iterator[ModelNode]:
    for node in graph.nodes:
        yield node
        for subgraph in node.subgraphs.values():
            yield from all_nodes(subgraph)


def name_nodes(graph: Graph) -> None:
    """Name each unnamed or ambiguous node after its first output, which no reordering changes."""
    nodes = list(all_nodes(graph))
    uses = Counter(node.name for node in nodes)
    taken = set(uses)
    repeats: Counter[str] = Counter()
    for node in nodes:
        if node.name and uses[node.name] == 1:
            continue
        name = stem = f"{node.name or node.op}_{next(filter(None, node.outputs), '')}"
        while name in taken:
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem]}"
        taken.add(name)
        node.name = name


def sort_and_prune(graph: Graph, outer: Mapping[str, int]) -> set[str]:
    """Order the nodes, and drop what no output needs. Returns the names that are read from `outer`."""
    producers = _index_producers(graph)
    visible = ChainMap(producers, outer) if outer else producers  # type: ignore[arg-type]
    reads = []
    in_order = True
    for index, node in enumerate(graph.nodes):
        names = [*node.inputs, *chain(*named_values(node).values())] if is_gradient(node) else node.inputs
        for subgraph in node.subgraphs.values():
            names = [*names, *sorted(sort_and_prune(subgraph, visible))]
        for name in names:
            if name in producers:
                in_order = in_order and producers[name] < index
            elif name and name not in outer:
                raise InvalidModel(f"{node} reads {name!r}, which nothing defines")
        reads.append(names)
    for name in graph.outputs:
        if name not in visible:
            raise InvalidModel(f"nothing defines {name!r}, an output of graph {graph.name!r}")

    order = range(len(reads)) if in_order else _topological_order(graph, reads, producers)
    needed = set(graph.outputs)
    live = []
    for index in reversed(order):
        if not needed.isdisjoint(graph.nodes[index].outputs):
            live.append(graph.nodes[index])
            needed.update(reads[index])
            needed.discard("")
    graph.nodes = live[::-1]
    graph.initializers = {name: tensor for name, tensor in graph.initializers.items() if name in needed}
    return needed.difference(producers)


def _index_producers(graph: Graph) -> dict[str, int]:
    producers = dict.fromkeys([*graph.inputs, *graph.initializers], _NOT_A_NODE)
    for name, count in Counter(graph.inputs).items():
        if count > 1:
            raise InvalidModel(f"graph {graph.name!r} has {count} inputs named {name!r}")
    producers.pop("", None)
    for index, node in enumerate(graph.nodes):
        for name in node.outputs:
            if name in producers:
                raise InvalidModel(f"{name!r} is defined twice, the second time by {node}")
            if name:
                producers[name] = index
    return producers


def _topological_order(graph: Graph, reads: list[list[str]], producers: dict[str, int]) -> list[int]:
    """Depth first, so that nodes which are in order stay so; with its own stack, as chains can be long."""
    order: list[int] = []
    done = {_NOT_A_NODE}
    for root in range(len(reads)):
        if root in done:
            continue
        path = [(root, iter(reads[root]))]
        on_path = {root}
        while path:
            index, names = path[-1]
            for name in names:
                producer = producers.get(name, _NOT_A_NODE)
                if producer in on_path:
                    raise InvalidModel(
                        f"the graph has a cycle: {graph.nodes[index]} reads {name!r}, "
                        "which depends on that node's own output"
                    )
                if producer not in done:
                    path.append((producer, iter(reads[producer])))
                    on_path.add(producer)
                    break
            else:
                path.pop()
                on_path.remove(index)
                done.add(index)
                order.append(index)
    return order
