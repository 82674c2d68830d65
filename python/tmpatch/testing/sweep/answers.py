"""What a drawn model must compute, according to the oracles."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tmpatch.graph.arrays import from_array, numpy_type, to_array, type_code
from tmpatch.importer.walk import all_graphs, all_nodes
from tmpatch.rewrite.schema import find_schema
from tmpatch.testing.compare import first_mismatch
from tmpatch.testing.oracles import OracleError, onnxruntime_outputs, reference_outputs
from tmpatch.testing.sweep.recipes import Node, installed

Feeds = Mapping[str, np.ndarray]

_OLDEST_ONNXRUNTIME_OPSET = 7
_ONLY_ADDED_BFLOAT16 = 22


class SetAside(Exception):
    """The case has no answer that can be trusted."""


@dataclass(frozen=True)
class Answer:
    outputs: list[np.ndarray]
    source: str
    """`both`, an oracle's name, or `spec` where the recipe works it out."""


def consult(
    model: onnx.ModelProto,
    feeds: Feeds,
    *,
    widened: Collection[np.dtype],
    distrusted: Mapping[str, str],
    must_agree: bool = True,
    announce: Callable[[str], None] = lambda oracle: None,
) -> Answer:
    """Ask each oracle that is not `distrusted`, with the reason as the value; or raise `SetAside`.

    They compute in f32 in place of the `widened` types. Unless they `must_agree`, onnxruntime decides.
    """
    types = [output.type.tensor_type.elem_type for output in model.graph.output]
    model, feeds = _in_float32(model, feeds, widened)
    answers, excuses = {}, []
    for name, ask in (("onnxruntime", _ask_onnxruntime), ("reference", reference_outputs)):
        if name in distrusted:
            excuses.append(f"{name}: {distrusted[name]}")
            continue
        announce(name)
        try:
            answers[name] = [_as_type(output, code) for output, code in zip(ask(model, feeds), types)]
        except OracleError as error:
            excuses.append(str(error))
    if not answers:
        raise SetAside("no oracle: " + "; ".join(excuses))
    (source, outputs), *others = answers.items()
    if must_agree and others and (difference := first_mismatch(others[0][1], outputs)):
        raise SetAside(f"oracles disagree, the reference against onnxruntime: {difference}")
    return Answer(outputs, "both" if others else source)


def distrusted_on(model: onnx.ModelProto, arrays: Feeds) -> dict[str, str]:
    """Each oracle that is known to be wrong on this model, and why. `arrays` are its inputs and constants."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    nodes = []
    for node in all_nodes(model.graph.node):
        schema = find_schema(node.domain, node.op_type, opsets.get(node.domain, 1))
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        attributes = {
            name: value.decode() if isinstance(value, bytes) else value for name, value in given.items()
        }
        inputs = [arrays.get(name) for name in node.input]
        nodes.append(
            Node(
                node.op_type,
                node.domain,
                schema.version if schema else 1,
                list(node.input),
                inputs,
                attributes,
                len(node.output),
            )
        )
    return {fault.oracle: fault.reason for fault in installed()[1] if any(map(fault.affects, nodes))}


def restated(model: onnx.ModelProto, attributes: Mapping[str, Any]) -> onnx.ModelProto:
    """A copy whose last node has these attributes, or lacks those that are None."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    node = copy.graph.node[-1]
    for attribute in [a for a in node.attribute if a.name in attributes]:
        node.attribute.remove(attribute)
    node.attribute.extend(helper.make_attribute(k, v) for k, v in attributes.items() if v is not None)
    return copy


def with_defaults(
    model: onnx.ModelProto, operands: Mapping[str, Sequence[str]], defaults: Feeds
) -> onnx.ModelProto:
    """A copy in which the nodes of these names have these operands, some of which are `defaults`."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.initializer.extend(from_array(array, name) for name, array in defaults.items())
    for node in (node for node in all_nodes(copy.graph.node) if node.name in operands):
        node.input[:] = operands[node.name]
    return copy


def _as_type(output: np.ndarray, code: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(output).astype(numpy_type(code)) if code else output


def _ask_onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
    model = at_oldest_opset(model)
    try:
        return onnxruntime_outputs(model, feeds)
    except OracleError as error:
        if "NOT_IMPLEMENTED" not in str(error) and "double" not in str(error):
            raise
        # Many of its kernels lack f64, and f32 is well within the tolerance.
        return onnxruntime_outputs(*_in_float32(model, feeds, [np.dtype(np.float64)]))


def at_oldest_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same nodes under an opset that onnxruntime is more likely to have, with untyped outputs.

    Where an op changed its meaning at opset 7, it rejects the old attributes, or the recipe has the answer.
    """
    copy = _with_untyped_outputs(model)
    standard = next(opset for opset in copy.opset_import if not opset.domain)
    nodes = [node for node in all_nodes(copy.graph.node) if not node.domain]
    schemas = [find_schema("", node.op_type, standard.version) for node in nodes]
    # Constant has the same meaning at every opset.
    needed = [schema.version for schema in schemas if schema and schema.proto.name != "Constant"]
    standard.version = max(
        [_OLDEST_ONNXRUNTIME_OPSET, min(standard.version, 13) if len(needed) < len(nodes) else 0, *needed]
    )
    if standard.version == _ONLY_ADDED_BFLOAT16:
        standard.version -= 1
    for node in nodes:
        for attribute in [a for a in node.attribute if a.name in ("consumed_inputs", "output_sequence")]:
            node.attribute.remove(attribute)
    copy.ir_version = max(4, helper.find_min_ir_version_for(list(copy.opset_import), ignore_unknown=True))
    return copy


def _in_float32(
    model: onnx.ModelProto, feeds: Feeds, dtypes: Collection[np.dtype]
) -> tuple[onnx.ModelProto, Feeds]:
    """The model with f32 for every input and constant of the given types."""
    copy, codes = _with_untyped_outputs(model), [type_code(dtype) for dtype in dtypes]
    for graph in all_graphs(copy.graph):
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type in codes:
                value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        for tensor in (*graph.initializer, *(a.t for node in graph.node for a in node.attribute)):
            if tensor.data_type in codes:
                tensor.CopyFrom(from_array(to_array(tensor).astype(np.float32), tensor.name))
    widened = {name for name, x in feeds.items() if not isinstance(x, list) and x.dtype in dtypes}
    return copy, {name: x.astype(np.float32) if name in widened else x for name, x in feeds.items()}


def _with_untyped_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for output in copy.graph.output:
        output.ClearField("type")
    return copy
