"""The losses. Each is a mean, as by default in PyTorch."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import helper

from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.graph.arrays import numpy_type, type_code
from tmpatch.training.nodes import Term, Writer

LOSSES = ("cross-entropy", "binary-cross-entropy", "mse", "l1", "model")
IGNORED_LABEL = -100


def add_loss(writer: Writer, model: onnx.ModelProto, loss: str, output: str | None, class_axis: int) -> Term:
    """Also adds the input `target`, unless the loss is the model's own."""
    if loss not in LOSSES:
        raise TmpatchError(f"unknown loss {loss!r}; choose from {', '.join(LOSSES)}")
    declared = _declared(model, output, needs_shape=loss != "model")
    tensor = declared.type.tensor_type
    y = Term(writer, declared.name, numpy_type(tensor.elem_type))
    if loss == "model":
        return _mean(y.widen())
    shape = [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim
    ]
    if loss == "cross-entropy":
        if len(shape) < 2 or not -len(shape) <= class_axis < len(shape):
            raise TmpatchError(
                f"output {y.name!r} has the shape {shape}, so no classes along axis {class_axis}"
            )
        axis, others = class_axis % len(shape), list(range(len(shape)))
        del shape[axis], others[axis]
        logits = _before(y, "Softmax", model, axis, len(others) + 1).widen()
        logits = logits if axis == 1 else logits.apply("Transpose", perm=[others[0], axis, *others[1:]])
        labels = _target(writer, np.dtype(np.int64), shape)
        return writer.node("SoftmaxCrossEntropyLoss", logits, labels, ignore_index=IGNORED_LABEL)
    target = _target(writer, y.dtype, shape)
    if loss == "binary-cross-entropy":
        logits = _before(y, "Sigmoid", model).widen()
        return _mean(logits.apply("Softplus") - logits * target)
    error = y.widen() - target
    return _mean(error * error if loss == "mse" else error.apply("Abs"))


def _mean(x: Term) -> Term:
    return x.apply("ReduceMean", keepdims=0)


def _target(writer: Writer, dtype: np.dtype, shape: list[int | str | None]) -> Term:
    name = writer.fresh("target")
    writer.graph.input.append(helper.make_tensor_value_info(name, type_code(dtype), shape))
    return Term(writer, name, dtype)


def _declared(model: onnx.ModelProto, name: str | None, needs_shape: bool) -> onnx.ValueInfoProto:
    """The output of this name, or else the first one that may hold floats."""

    def found(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
        for value in graph.output:
            code = value.type.tensor_type.elem_type
            if name in (None, value.name) and (not value.HasField("type") or (code and is_float(code))):
                return value
        names = ", ".join(repr(value.name) for value in graph.output)
        raise TmpatchError(f"the model has no output {f'{name!r} ' if name else ''}of floats; it has {names}")

    def is_complete(value: onnx.ValueInfoProto) -> bool:
        tensor = value.type.tensor_type
        return bool(tensor.elem_type) and (not needs_shape or tensor.HasField("shape"))

    value = found(model.graph)
    # A name that no input has may be one that was pinned there, and the target needs that size too.
    if not is_complete(value) or not _dim_names([value]) <= _dim_names(model.graph.input):
        value = found(onnx.shape_inference.infer_shapes(model, data_prop=True).graph)
    if not is_complete(value):
        raise Unsupported(f"the model does not say which type and rank its output {value.name!r} has")
    return value


def _dim_names(values: Iterable[onnx.ValueInfoProto]) -> set[str]:
    return {dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim} - {""}


def is_float(code: int) -> bool:
    types = onnx.TensorProto
    return code in (types.FLOAT, types.DOUBLE, types.FLOAT16, types.BFLOAT16)


def _before(y: Term, op: str, model: onnx.ModelProto, axis: int | None = None, rank: int = 0) -> Term:
    """The logits. A model that is made for inference often ends in the op that the loss applies itself."""
    producers = {name: node for node in model.graph.node if not node.domain for name in node.output}
    node = producers.get(y.name)
    while node is not None and node.op_type == "Identity":
        node = producers.get(node.input[0])
    if node is None or node.op_type != op:
        return y
    if axis is not None:
        opset = next(entry.version for entry in model.opset_import if not entry.domain)
        own = next((each.i for each in node.attribute if each.name == "axis"), -1 if opset >= 13 else 1)
        if own % rank != axis:
            raise TmpatchError(
                f"the model ends in a Softmax along axis {own}, but the classes are said to be along axis {axis}; "
                "give that as the class axis"
            )
    return Term(y.writer, node.input[0], y.dtype)
