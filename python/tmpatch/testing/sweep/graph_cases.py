"""From a drawn graph to a case that is run at several sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from tmpatch.graph.arrays import type_code
from tmpatch.importer.walk import all_nodes
from tmpatch.testing.sweep.answers import Answer, Feeds, SetAside, consult, distrusted_on
from tmpatch.testing.sweep.draw import Draw
from tmpatch.testing.sweep.graph_draw import GraphDraw
from tmpatch.testing.trial import Case


def graph_case(
    name: str,
    d: GraphDraw,
    model: onnx.ModelProto,
    broken: Mapping[str, str],
    announce: Callable[[str], None],
) -> tuple[Case, str]:
    """The case and its oracle. A run on which the oracles disagree is left out."""
    distrusted = {**distrusted_on(model, d.arrays), **broken}
    runs, reasons = [], []
    for feeds in d.runs:
        try:
            runs.append((feeds, consult(model, feeds, widened=(), distrusted=distrusted, announce=announce)))
        except SetAside as reason:
            reasons.append(reason)
    if not runs:
        raise reasons[0]
    _declare_outputs(d, model, runs)
    onnx.checker.check_model(model)
    (feeds, first), *others = runs
    reruns = [(feeds, answer.outputs) for feeds, answer in others]
    return Case(name, model, feeds, first.outputs, reruns=reruns), first.source


def summarise_graph(d: Draw, model: onnx.ModelProto) -> str:
    ops = " ".join(node.op_type for node in all_nodes(model.graph.node) if node.op_type != "Constant")
    return f"opset {d.opset}{'' if d.dims == 'static' else f', {d.dims} dims'}: {ops}"


def _declare_outputs(d: GraphDraw, model: onnx.ModelProto, runs: Sequence[tuple[Feeds, Answer]]) -> None:
    """Give each output the dims that inference finds, as far as every run bears them out."""
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=d.chance()).graph
    known = {value.name: value.type.tensor_type for value in (*inferred.output, *inferred.value_info)}
    named = {
        dim.dim_param: tuple(feeds[value.name].shape[axis] for feeds, _ in runs)
        for value in model.graph.input
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    }
    for position, value in enumerate(model.graph.output):
        arrays: list[np.ndarray] = [answer.outputs[position] for _, answer in runs]
        found = known[value.name].shape.dim
        dims: list[int | str | None] = []
        for axis, size in enumerate(zip(*(array.shape for array in arrays))):
            dim = found[axis] if len(found) == arrays[0].ndim else onnx.TensorShapeProto.Dimension()
            if len(set(size)) == 1 and (
                d.is_static or (dim.HasField("dim_value") and dim.dim_value == size[0])
            ):
                dims.append(size[0])
            elif dim.dim_param and named.get(dim.dim_param) == size:
                dims.append(dim.dim_param)
            else:
                dims.append(None if d.dims == "unnamed" else f"{value.name}_dim_{axis}")
        value.type.CopyFrom(helper.make_tensor_type_proto(type_code(arrays[0].dtype), dims))
