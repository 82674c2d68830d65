"""What the graphs of onnxruntime-training leave to their run time: state that changes in place, and pools' shapes."""

from __future__ import annotations

from tmpatch.importer.graph import Graph

_CONTRIB = "com.microsoft"
# The inputs that each op changes in place, in the order of its outputs from the second on.
_CHANGED_INPUTS = {
    "InPlaceAccumulatorV2": (0,),
    "BatchNormInternal": (3, 4),
    "SGDOptimizerV2": (1,),
    "AdamWOptimizer": (2, 4, 5),
}


def return_changed_inputs(graph: Graph) -> None:
    """A compiled function changes no input, so it gives each new value as one more output, `new/NAME`.

    A graph that has been given such outputs already, or its gradients, keeps the outputs that it has.
    """
    nodes = [node for node in graph.nodes if node.domain == _CONTRIB and node.op in _CHANGED_INPUTS]
    updates = [node for node in nodes if node.op != "BatchNormInternal"]
    if not updates:
        return
    read = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)} - {""}
    taken = read.union(*(node.outputs for node in graph.nodes))
    for node in updates:
        if not read.isdisjoint(node.outputs[1:]) or "".join(node.inputs[1:2]) in graph.outputs:
            return
    for node in nodes:
        for position, changed in enumerate(_CHANGED_INPUTS[node.op], 1):
            old = "".join(node.inputs[changed : changed + 1])
            node.outputs += [""] * (position + 1 - len(node.outputs))
            if old in graph.inputs and node.outputs[position] not in read and f"new/{old}" not in taken:
                node.outputs[position] = new = f"new/{old}"
                taken.add(new)
                graph.outputs.append(new)
                graph.types.update([(new, graph.types[old])] if old in graph.types else [])


def connect_pools(graph: Graph) -> None:
    """A pool's gradient does not take the pool's input, whose shape it needs. That becomes its last input."""
    pools: dict[tuple[str, str], str] = {}
    for node in graph.nodes:
        if not node.domain and node.inputs and node.op in ("MaxPool", "AveragePool"):
            # The gradient of MaxPool takes its indices. That of AveragePool is known only by its operand's name.
            keys = node.outputs[1:] if node.op == "MaxPool" else [f"{name}_grad" for name in node.outputs]
            pools.update(((f"{node.op}Grad", key), node.inputs[0]) for key in keys)
        elif not node.domain and len(node.inputs) == (2 if node.op == "MaxPoolGrad" else 1):
            node.inputs += [pools[key]] if (key := (node.op, node.inputs[-1])) in pools else []
