"""Turns the names in a Gradient node's attributes into edges, since MLIR's values have no names.

Each of `xs` goes through a `tmpatch.Variable` on its way to `y`, and `y` becomes the node's last input. So the
gradient shares the forward pass, with its random numbers. Only where the node is fed other values than those that it
names are the nodes up to `y` copied.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.importer.graph import Graph, ModelNode, all_nodes, is_gradient, named_values


def connect_gradients(graph: Graph, computed_outside: Collection[str] = ()) -> None:
    """The nodes must be sorted, and stay so."""
    for node in list(graph.nodes):
        if node.subgraphs:
            computed = {name for each in graph.nodes if each.inputs for name in each.outputs}
            for body in node.subgraphs.values():
                connect_gradients(body, {*computed_outside, *computed})
        elif is_gradient(node):
            _connect(node, graph, computed_outside)


def _connect(gradient: ModelNode, graph: Graph, computed_outside: Collection[str]) -> None:
    xs, zs, ys = named_values(gradient).values()
    names = [*xs, *zs]
    if len(ys) != 1 or not xs or len(set(names)) != len(names):
        raise InvalidModel(f"{gradient} must name one y, at least one of xs, and no value twice")
    if len(gradient.inputs) != len(names) or not all(gradient.inputs) or len(gradient.outputs) > len(xs):
        raise InvalidModel(f"{gradient} must have an input for each of xs and zs, and outputs only for xs")
    path, free = _behind(ys[0], graph, names)
    if outer := sorted(free.intersection(computed_outside)):
        raise Unsupported(
            f"{gradient} is in a subgraph, and needs {outer[0]!r} from outside; list that in zs"
        )

    wanted = [name for name, output in zip(xs, gradient.outputs) if output]
    fed, suffix = dict(zip(names, gradient.inputs)), f"#{gradient.name}"
    is_shared = gradient.inputs == names
    # One of zs may itself follow from one of xs, and the gradient must then stop there.
    marked = [
        name for name in names if name in wanted or not is_shared or _behind(name, graph, ())[1] & {*wanted}
    ]
    renamed = {name: name + suffix for name in marked}
    marks = [
        ModelNode(new, "Variable" if name in wanted or is_shared else "Identity", "", [fed[name]], [new])
        for name, new in renamed.items()
    ]
    for mark in marks:
        mark.domain = "tmpatch" if mark.op == "Variable" else ""
    if is_shared:
        for node in path:
            _rename(node, renamed)
        place = {name: index + 1 for index, node in enumerate(graph.nodes) for name in node.outputs}
        for mark in sorted(marks, key=lambda mark: -place.get(mark.inputs[0], 0)):
            graph.nodes.insert(place.get(mark.inputs[0], 0), mark)
    else:
        for node in path:
            if not renamed.keys().isdisjoint(_reads(node)):
                renamed.update((name, name + suffix) for name in node.outputs if name)
                marks.append(_copied(node, renamed, suffix))
        graph.types.update(
            (new, graph.types[name]) for name, new in renamed.items() if _is_custom(name, graph)
        )
        place_of_gradient = next(index for index, node in enumerate(graph.nodes) if node is gradient)
        graph.nodes[place_of_gradient:place_of_gradient] = marks
    gradient.inputs = [renamed.get(name, name) for name in (*names, *ys)]


def _behind(name: str, graph: Graph, ends: Collection[str]) -> tuple[list[ModelNode], set[str]]:
    """The nodes that give a value from the `ends`, in their order, and all else that it needs."""
    needed, path = {name}.difference(ends), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            path.append(node)
            needed.update(_reads(node).difference(ends))
    return path[::-1], needed


def _reads(node: ModelNode) -> set[str]:
    inner = (
        name
        for body in node.subgraphs.values()
        for name in {*body.outputs}.union(*map(_reads, body.nodes)) - _defined(body)
    )
    return {*node.inputs, *inner} - {""}


def _defined(graph: Graph) -> set[str]:
    return {*graph.inputs, *graph.initializers, *(name for node in graph.nodes for name in node.outputs)}


def _rename(node: ModelNode, names: Mapping[str, str]) -> None:
    node.inputs = [names.get(name, name) for name in node.inputs]
    for body in node.subgraphs.values():
        visible = {name: names[name] for name in names.keys() - _defined(body)}
        body.outputs = [visible.get(name, name) for name in body.outputs]
        for each in body.nodes:
            _rename(each, visible)


def _copied(node: ModelNode, names: Mapping[str, str], suffix: str) -> ModelNode:
    twin = copy.deepcopy(node)
    _rename(twin, names)
    twin.outputs = [names.get(name, name) for name in twin.outputs]
    for each in (twin, *(inner for body in twin.subgraphs.values() for inner in all_nodes(body))):
        each.name += suffix
    return twin


def _is_custom(name: str, graph: Graph) -> bool:
    """Only an op that may have no rule needs its declared types. The values that are fed may have other sizes."""
    return name in graph.types and any(node.domain and name in node.outputs for node in graph.nodes)
