"""Leaves a model's first QuantizeLinear and last DequantizeLinear to its caller. No name changes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np
from onnx import TensorProto, TypeProto

from tmpatch.graph.dtype import DType
from tmpatch.importer.graph import Model, ModelNode, all_nodes, sort_and_prune
from tmpatch.report import Lapse, Quantization

_MOVES = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
"""The quantiser leaves these on the outer side. They work on codes too."""
_NOTHING_TO_MOVE = (
    "--quantized-io has nothing to move: no input is read only by QuantizeLinear, and no output comes from a "
    "DequantizeLinear, with one constant scale"
)


def move_quantization_out(model: Model) -> None:
    boundary = _Boundary(model)
    found = [*map(boundary.move_input, model.graph.inputs), *map(boundary.move_output, model.graph.outputs)]
    model.quantization = [each for each in found if each]
    if not model.quantization:
        model.warnings.append(Lapse(None, _NOTHING_TO_MOVE))
    sort_and_prune(model.graph, outer={})


class _Boundary:
    def __init__(self, model: Model) -> None:
        self._graph, self._weights = model.graph, model.weights
        self._producers = {name: node for node in model.graph.nodes for name in node.outputs}
        self._readers: dict[str, list[ModelNode | None]] = defaultdict(list)
        """None is a graph's caller."""
        for node in all_nodes(model.graph):
            for name in node.inputs if node.op not in ("Shape", "Size") else ():
                self._readers[name].append(node)
        graphs = [model.graph, *(body for node in all_nodes(model.graph) for body in node.subgraphs.values())]
        for name in (name for graph in graphs for name in graph.outputs):
            self._readers[name].append(None)

    def move_input(self, name: str) -> Quantization | None:
        values, quantizers = [name], []
        for value in values:
            for node in self._readers[value]:
                if node is None or node.inputs[0] != value or node.op not in (*_MOVES, "QuantizeLinear"):
                    return None
                if node.op in _MOVES:
                    values += node.outputs
                else:
                    quantizers.append(node)
        found = {self._described(name, "input", node) for node in quantizers}
        if len(found) != 1 or not (quantization := found.pop()):
            return None
        for node in quantizers:
            _pass_on(node)
        self._retype(values, quantization)
        return quantization

    def move_output(self, name: str) -> Quantization | None:
        values, node = [name], self._producers.get(name)
        while node is not None and node.op in _MOVES and len(self._readers[node.inputs[0]]) == 1:
            values.append(node.inputs[0])
            node = self._producers.get(values[-1])
        if node is None or node.op != "DequantizeLinear" or (values[1:] and len(self._readers[name]) > 1):
            return None
        if quantization := self._described(name, "output", node):
            self._keep_floats_for_others(node)
            _pass_on(node)
            self._retype(values, quantization)
        return quantization

    def _keep_floats_for_others(self, node: ModelNode) -> None:
        """An output may be read by later nodes too."""
        (name,) = node.outputs
        if name in self._graph.outputs:
            fresh = name
            while fresh in self._producers or fresh in self._readers:
                fresh += "_"
            self._producers[fresh] = replace(node, name=f"{node.name}.inner", outputs=[fresh])
            self._graph.nodes.insert(self._graph.nodes.index(node), self._producers[fresh])
            for reader in filter(None, self._readers[name]):
                reader.inputs = [fresh if each == name else each for each in reader.inputs]

    def _described(self, name: str, role: str, node: ModelNode) -> Quantization | None:
        codes = node.outputs[0] if role == "input" else node.inputs[0]
        scale, zero = map(self._constant, [*node.inputs, "", ""][1:3])
        if zero is None and not any(node.inputs[2:]):
            zero = np.zeros(1, DType.from_onnx(self._element_type(codes)).numpy)
        if scale is None or zero is None or scale.size != 1 or zero.size != 1 or zero.dtype.kind not in "iu":
            return None
        return Quantization(name, role, zero.dtype.name, float(scale.item()), int(zero.item()))

    def _element_type(self, codes: str) -> int:
        """Where no zero point tells it."""
        node = self._producers.get(codes)
        if node is not None and node.op == "QuantizeLinear":
            zero, stated = self._constant([*node.inputs, ""][2]), node.attributes.get("output_dtype")
            return (stated and stated.i) or (
                TensorProto.UINT8 if zero is None else DType.from_numpy(zero.dtype).code
            )
        return self._graph.types.get(codes, TypeProto()).tensor_type.elem_type or TensorProto.FLOAT

    def _constant(self, name: str) -> np.ndarray | None:
        node = self._producers.get(name)
        is_literal = node is not None and node.op == "Constant" and "value" in node.attributes
        tensor = node.attributes["value"].t if node and is_literal else self._graph.initializers.get(name)
        return self._weights.flat_array(tensor, name) if isinstance(tensor, TensorProto) else None

    def _retype(self, names: list[str], quantization: Quantization) -> None:
        for name in self._graph.types.keys() & names:
            type = TypeProto()
            type.CopyFrom(self._graph.types[name])
            type.tensor_type.elem_type = DType.from_numpy(np.dtype(quantization.dtype)).code
            self._graph.types[name] = type


def _pass_on(node: ModelNode) -> None:
    node.domain, node.op, node.inputs, node.attributes = "", "Identity", node.inputs[:1], {}
