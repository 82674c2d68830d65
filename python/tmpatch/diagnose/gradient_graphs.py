"""Which of a model's values are gradients, and the rest of it in ops that the oracles have."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import onnx
from onnx import helper

from tmpatch.diagnose.subgraphs import downstream
from tmpatch.testing.differences import nodes_behind

_CONTRIB = "com.microsoft"
_BUFFER = "_grad.accumulation.buffer"
# The standard op that each of onnxruntime-training's is, and how many of its outputs that has.
_STANDARD = {
    "ConcatTraining": ("Concat", 1),
    "SplitTraining": ("Split", None),
    "LSTMTraining": ("LSTM", 3),
    "GRUTraining": ("GRU", 2),
    "BatchNormInternal": ("BatchNormalization", 3),
}


@dataclass(frozen=True)
class Claim:
    """That some values are the gradients of the sum of `y`."""

    y: str
    gradients: Mapping[str, str]
    """The name of each, with that of its variable."""
    fed: Mapping[str, str]
    """The values at which the way back from `y` ends, each with the one that takes its place."""


def claims_of(model: onnx.ModelProto) -> list[Claim]:
    graph, claims = model.graph, []
    for node in graph.node:
        if (node.domain, node.op_type) == ("ai.onnx.preview.training", "Gradient"):
            names = {
                each.name: [s.decode(errors="backslashreplace") for s in (*each.strings, each.s) if s]
                for each in node.attribute
            }
            xs, zs, y = (names.get(key, []) for key in ("xs", "zs", "y"))
            gradients = {name: x for name, x in zip(node.output, xs) if name}
            claims.append(Claim("".join(y), gradients, dict(zip([*xs, *zs], node.input))))
    # onnxruntime-training names a gradient's buffer after its weight, and the loss's own gradient after the loss.
    accumulated = {
        node.input[1]: node.input[0].removesuffix(_BUFFER)
        for node in graph.node
        if node.op_type == "InPlaceAccumulatorV2" and len(node.input) > 1 and node.input[0].endswith(_BUFFER)
    }
    seeds = {tensor.name for tensor in graph.initializer}
    losses = [value.name for value in graph.output if f"{value.name}_grad" in seeds]
    if accumulated and len(losses) == 1:
        claims.append(Claim(losses[0], accumulated, {name: name for name in accumulated.values()}))
    return claims


def in_standard_ops(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which onnxruntime-training's forward ops and accumulators are ONNX's own."""
    twin, nodes = copy.deepcopy(model), list[onnx.NodeProto]()
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    for node in map(copy.deepcopy, model.graph.node):
        if node.domain == _CONTRIB and node.op_type == "InPlaceAccumulatorV2":
            nodes += _accumulator(node)
            continue
        if node.domain == _CONTRIB and node.op_type in _STANDARD:
            node.domain, (node.op_type, count) = "", _STANDARD[node.op_type]
            if node.op_type == "BatchNormalization":
                count = _set_mode(node, opset)
            node.output[:] = node.output[:count]
        nodes.append(node)
    del twin.graph.node[:]
    twin.graph.node.extend(nodes)
    return twin


def forward_part(model: onnx.ModelProto) -> onnx.ModelProto:
    """With all of the model's inputs, and those of its outputs that no gradient leads to."""
    part = in_standard_ops(model)
    backward = downstream(part, (name for claim in claims_of(model) for name in claim.gradients))
    outputs = [value for value in model.graph.output if value.name not in backward]
    nodes = nodes_behind([value.name for value in outputs], copy.deepcopy(part.graph.node))
    del part.graph.node[:], part.graph.output[:]
    part.graph.node.extend(nodes)
    part.graph.output.extend(outputs)
    return part


def _set_mode(node: onnx.NodeProto, opset: int) -> int:
    """Returns how many outputs say so."""
    trains = all(each.i for each in node.attribute if each.name == "training_mode")
    others = [each for each in node.attribute if each.name != "training_mode"]
    del node.attribute[:]
    node.attribute.extend(others + [helper.make_attribute("training_mode", int(trains))] * (opset >= 14))
    node.output[:] = [name or f"{node.output[0]}/{i}" for i, name in enumerate([*node.output, *[""] * 4])]
    return 1 if not trains else 3 if opset >= 14 else 5


def _accumulator(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    (buffer, gradient, overwrites), (flag, total) = [*node.input, ""][:3], [*node.output, ""][:2]
    nodes = [
        helper.make_node(
            "Constant", [], [flag], value=helper.make_tensor("", onnx.TensorProto.BOOL, [1], [1])
        )
    ]
    if total:
        nodes.append(helper.make_node("Add", [buffer, gradient], [f"{total}/sum" if overwrites else total]))
    if total and overwrites:
        nodes.append(helper.make_node("Where", [overwrites, gradient, f"{total}/sum"], [total]))
    return nodes
