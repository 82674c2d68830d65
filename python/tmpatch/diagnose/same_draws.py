"""Replaces random ops by a fixed sequence of draws, which compiled code and an oracle both follow."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from tmpatch.diagnose.subgraphs import inferred_types
from tmpatch.graph.arrays import from_array, to_array
from tmpatch.importer.walk import all_graphs, all_nodes

_RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
_DRAWS = 1009
"""The sequence repeats. Its length is a prime, so that it does not line up with an axis."""
_OPSET_OF_RANGE = 11


def random_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Those that draw numbers, or may: a Dropout counts unless a constant turns its training off."""
    nodes = all_nodes(model.graph.node)
    constants = {t.name: t for graph in all_graphs(model.graph) for t in graph.initializer}
    constants.update(
        (n.output[0], n.attribute[0].t) for n in nodes if n.op_type == "Constant" and n.attribute
    )

    def trains(node: onnx.NodeProto) -> bool:
        mode = "".join(node.input[2:3])
        if mode in constants and constants[mode].data_type == TensorProto.BOOL:
            return bool(to_array(constants[mode]).any())
        return bool(mode)

    return [
        n for n in nodes if not n.domain and (n.op_type in _RANDOM or (n.op_type == "Dropout" and trains(n)))
    ]


def with_same_draws(model: onnx.ModelProto, seed: int) -> onnx.ModelProto:
    """A copy without random ops. Each one's last replacement keeps its name."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    replaced = {node.output[0] for node in random_nodes(model)}
    types = {name: known.tensor_type.elem_type for name, known in inferred_types(model).items()}
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    for graph in reversed(all_graphs(copy.graph)):
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            is_random = node.output and node.output[0] in replaced
            nodes += _Replacement(node, types, opset, seed).nodes if is_random else [node]
        graph.CopyFrom(_with_nodes(graph, nodes))
    return copy


def _with_nodes(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
    return helper.make_graph(
        nodes, graph.name, graph.input, graph.output, graph.initializer, value_info=graph.value_info
    )


class _Replacement:
    def __init__(self, node: onnx.NodeProto, types: dict[str, int], opset: int, seed: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._node, self._opset = node, opset
        self._attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self._random = np.random.default_rng([seed, zlib.crc32(node.output[0].encode())])
        like = types.get("".join(node.input[:1])) or TensorProto.FLOAT
        usual = TensorProto.INT32 if node.op_type == "Multinomial" else like
        self._type = self._attributes.get("dtype", usual)
        results = (
            self._dropout() if node.op_type == "Dropout" else [self._op("Cast", self._drawn(), to=self._type)]
        )
        for result, output in zip(results, node.output):
            if output:
                name = node.name if output == node.output[0] else output
                self.nodes.append(helper.make_node("Identity", [result], [output], name))

    def _drawn(self) -> str:
        op, get = self._node.op_type, self._attributes.get
        if op == "Multinomial":
            return self._classes(self._op("Cast", self._node.input[0], to=TensorProto.FLOAT))
        shape = self._op("Shape", self._node.input[0]) if self._node.input else self._constant(get("shape"))
        if op == "Bernoulli":
            chances = self._op("Cast", self._node.input[0], to=TensorProto.FLOAT)
            return self._op("Less", self._draws(shape, self._random.random(_DRAWS)), chances)
        if op.startswith("RandomNormal"):
            return self._draws(shape, self._random.normal(get("mean", 0), get("scale", 1), _DRAWS))
        return self._draws(
            shape, get("low", 0) + (get("high", 1) - get("low", 0)) * self._random.random(_DRAWS)
        )

    def _classes(self, logits: str) -> str:
        """The largest logit after Gumbel noise is a draw from their softmax."""
        samples = self._constant([self._attributes.get("sample_size", 1)])
        shape = self._op("Concat", samples, self._op("Shape", logits), axis=0)
        noisy = self._op("Add", logits, self._draws(shape, self._random.gumbel(size=_DRAWS)))
        return self._op("Transpose", self._op("ArgMax", noisy, axis=2, keepdims=0))

    def _dropout(self) -> list[str]:
        x, ratio, training = self._node.input
        ratio = self._op("Cast", ratio, to=TensorProto.FLOAT) if ratio else self._constant(0.5, np.float32)
        ratio = self._op("Mul", ratio, self._op("Cast", training, to=TensorProto.FLOAT))
        draws = self._draws(self._op("Shape", x), self._random.random(_DRAWS))
        kept = self._op("Not", self._op("Less", draws, ratio))
        share = self._op("Sub", self._constant(1, np.float32), ratio)
        factors = self._op("Div", self._op("Cast", kept, to=TensorProto.FLOAT), share)
        return [self._op("Mul", x, self._op("Cast", factors, to=self._type)), kept]

    def _draws(self, shape: str, sequence: np.ndarray) -> str:
        """The sequence, repeated to fill the shape."""
        size = self._op("ReduceProd", shape, keepdims=int(self._opset < _OPSET_OF_RANGE))
        if self._opset >= _OPSET_OF_RANGE:
            places = self._op("Range", self._constant(0), size, self._constant(1))
        else:
            places = self._op("NonZero", self._op("Expand", self._constant(1, np.float32), size))
        length = self._constant(_DRAWS)
        places = self._op("Sub", places, self._op("Mul", self._op("Div", places, length), length))
        return self._op("Reshape", self._op("Gather", self._constant(sequence, np.float32), places), shape)

    def _constant(self, value: Any, dtype: type = np.int64) -> str:
        return self._op("Constant", value=from_array(np.asarray(value, dtype)))

    def _op(self, op: str, *operands: str, **attributes: Any) -> str:
        name = f"{self._node.output[0]}/tmpatch_draw_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, operands, [name], name, **attributes))
        return name
