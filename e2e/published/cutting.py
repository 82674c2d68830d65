"""Compare a model stretch by stretch, where it turns a last-bit difference into a different output."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper


def with_outputs(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """These float values are outputs too, after the model's own."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    return copy


def cut_at(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """As `with_outputs`, but the users of each value read its elements from a further, flat input."""
    cut = with_outputs(model, names)
    del cut.graph.node[:]
    for node in model.graph.node:
        cut.graph.node.append(node)
        cut.graph.node[-1].input[:] = [f"{name}/given" if name in names else name for name in node.input]
        for name in set(node.output).intersection(names):
            cut.graph.node.append(helper.make_node("Shape", [name], [f"{name}/shape"]))
            cut.graph.node.append(
                helper.make_node("Reshape", [f"{name}/flat", f"{name}/shape"], [f"{name}/given"])
            )
    cut.graph.input.extend(
        helper.make_tensor_value_info(f"{name}/flat", TensorProto.FLOAT, [None]) for name in names
    )
    return cut
