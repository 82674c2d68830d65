"""Make a model out of some of another's nodes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from tmpatch.diagnose.datasets import Feeds
from tmpatch.graph.arrays import type_code
from tmpatch.importer.walk import all_graphs, all_nodes, reads

# What compiled code and onnxruntime can both hand to Python.
_COMPARABLE = {
    getattr(onnx.TensorProto, name)
    for name in (
        "BOOL",
        "FLOAT16",
        "BFLOAT16",
        "FLOAT",
        "DOUBLE",
        *(f"{s}INT{n}" for s in ("", "U") for n in (8, 16, 32, 64)),
    )
}
_MOST_SIZES = 1024
"""A larger constant is no list of sizes, so inference does not read it."""


def downstream(model: onnx.ModelProto, names: Iterable[str]) -> set[str]:
    """These values, which may lie in bodies, and all that are computed from them."""
    reached = set(names)
    for node in model.graph.node:
        if any(not reached.isdisjoint([*inner.input, *inner.output]) for inner in all_nodes([node])):
            reached.update(filter(None, node.output))
    return reached


class Subgraphs:
    """`nodes` are the model's top-level nodes without the Constants, which follow their users."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, graph = model, model.graph
        self._constants = {node.output[0]: node for node in graph.node if node.op_type == "Constant"}
        self.nodes = [node for node in graph.node if node.op_type != "Constant"]
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._types = inferred_types(model)

    def comparable(self, indices: Iterable[int]) -> list[str]:
        """The values that these nodes make, except the inner ones that are sequences, strings or packed."""
        names = [name for index in indices for name in self.nodes[index].output if name]
        outputs = {value.name for value in self._model.graph.output}
        return [n for n in names if n in outputs or n not in self._types or _is_comparable(self._types[n])]

    def extract(
        self, indices: Sequence[int], values: Mapping[str, np.ndarray], outputs: Sequence[str] | None = None
    ) -> tuple[onnx.ModelProto, Feeds] | None:
        """A model of these nodes, fed from `values`; None if it needs an input whose type is unknown.

        By default its outputs are the values that none of the nodes reads, or that something else does.
        """
        nodes = [self.nodes[index] for index in indices]
        made = {name for node in nodes for name in node.output}
        needed = list(dict.fromkeys(name for node in nodes for name in reads(node)))
        if outputs is None:
            kept = set(indices)
            wanted = {name for i, node in enumerate(self.nodes) if i not in kept for name in reads(node)}
            wanted.update(value.name for value in self._model.graph.output)
            outputs = [name for node in nodes for name in node.output if name and name in wanted]
        fed = [n for n in needed if n not in made and n not in self._weights and n not in self._constants]
        inputs = [self._declare(name, values.get(name)) for name in fed]
        if not outputs or not all(value.HasField("type") for value in inputs):
            return None
        graph = helper.make_graph(
            [self._constants[name] for name in needed if name in self._constants] + nodes,
            self._model.graph.name or "main",
            inputs,
            [self._declare(name, values.get(name)) for name in outputs],
            [self._weights[name] for name in needed if name in self._weights],
            value_info=[v for v in self._model.graph.value_info if v.name in made and v.name not in outputs],
        )
        ir_version = max(self._model.ir_version, 4)  # Before that, every initializer had to be an input.
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=ir_version)
        return model, {name: values[name] for name in fed if name in values}

    def _declare(self, name: str, value: np.ndarray | None) -> onnx.ValueInfoProto:
        """Dynamic dims stay dynamic, since many faults need that."""
        known = self._types.get(name)
        if isinstance(value, np.ndarray | np.generic) and not (known and known.tensor_type.HasField("shape")):
            known = helper.make_tensor_type_proto(type_code(value.dtype), value.shape)
        if known is None or (known.HasField("tensor_type") and not known.tensor_type.HasField("shape")):
            return onnx.ValueInfoProto(name=name)
        return helper.make_value_info(name, known)


def inferred_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    try:
        graph = onnx.shape_inference.infer_shapes(_without_weights(model), data_prop=True).graph
    except Exception:  # An invalid node, or over 2 GB: the stated types must do.
        graph = model.graph
    stated = [value for g in all_graphs(graph)[::-1] for value in (*g.value_info, *g.output, *g.input)]
    return {value.name: value.type for value in stated if value.type.WhichOneof("value")}


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """They become inputs, since inference would copy them several times."""
    graph, inputs = model.graph, {value.name: value for value in model.graph.input}
    large = {t.name: t for t in graph.initializer if math.prod(t.dims) > _MOST_SIZES}
    inputs |= {name: helper.make_tensor_value_info(name, t.data_type, t.dims) for name, t in large.items()}
    small = [tensor for tensor in graph.initializer if tensor.name not in large]
    light = helper.make_graph(
        graph.node, graph.name, list(inputs.values()), graph.output, small, value_info=graph.value_info
    )
    return helper.make_model(light, opset_imports=model.opset_import, ir_version=model.ir_version)


def _is_comparable(proto: onnx.TypeProto) -> bool:
    return proto.tensor_type.elem_type in _COMPARABLE
