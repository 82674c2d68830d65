"""Keeps onnxruntime exact on x86 CPUs without VNNI, where its sums of uint8 by int8 products saturate.

Its own remedy is a graph optimisation, and the oracle runs none.
"""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto

from tmpatch.graph.arrays import from_array, to_array
from tmpatch.importer.walk import all_graphs, all_nodes

# Where an op has its input's zero point (None if it quantises to uint8 itself), and each weight and zero point.
_OPERANDS: dict[str, tuple[int | None, list[tuple[int, int]]]] = {
    "DynamicQuantizeLSTM": (None, [(1, 9), (2, 11)]),
    "DynamicQuantizeMatMul": (None, [(1, 3)]),
    "MatMulInteger": (2, [(1, 3)]),
    "MatMulIntegerToFloat": (4, [(1, 5)]),
    "QAttention": (None, [(1, 7)]),
    "QGemm": (2, [(3, 5)]),
    "QLinearConv": (2, [(3, 5)]),
    "QLinearMatMul": (2, [(3, 5)]),
}


def with_unsigned_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """An equivalent model, in which constant int8 weights that meet uint8 inputs are uint8 themselves.

    It is the model itself if there are none.
    """
    if not any(node.op_type in _OPERANDS for node in all_nodes(model.graph.node)):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graphs = all_graphs(copy.graph)
    nodes = [node for graph in graphs for node in graph.node]
    fed = {value.name: value.type.tensor_type.elem_type for value in copy.graph.input}
    constants = {t.name: t for graph in graphs for t in graph.initializer if t.name not in fed}
    types = fed | {name: tensor.data_type for name, tensor in constants.items()}
    unsigned = {name for name, code in types.items() if code == TensorProto.UINT8}
    unsigned.update(name for node in nodes if node.op_type == "DynamicQuantizeLinear" for name in node.output)
    added: dict[str, np.ndarray] = {}

    def shifted(name: str) -> str:
        codes = to_array(constants[name]) if name else np.zeros((), np.int8)
        added[f"{name}/tmpatch_unsigned"] = np.asarray(codes.view(np.uint8) ^ 128)
        return f"{name}/tmpatch_unsigned"

    for node in nodes:
        input_zero, pairs = _OPERANDS.get(node.op_type, (None, []))
        if input_zero is not None and unsigned.isdisjoint([node.input[0], *node.input[input_zero:][:1]]):
            continue
        # All of a node's weights have one type, so all are shifted or none.
        names = [name for pair in pairs for position in pair for name in node.input[position:][:1] if name]
        if all(name in constants and types[name] == TensorProto.INT8 for name in names):
            for weight, zero in pairs:
                node.input.extend([""] * (zero + 1 - len(node.input)))
                node.input[weight], node.input[zero] = shifted(node.input[weight]), shifted(node.input[zero])
    copy.graph.initializer.extend(from_array(codes, name) for name, codes in added.items())
    copy.ir_version = max(copy.ir_version, 4)  # Before that, every initializer must be an input too.
    return copy if added else model
