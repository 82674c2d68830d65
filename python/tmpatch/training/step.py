"""Turns a forward model into one that takes a step of training."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.files import StrPath, atomic_write
from tmpatch.graph.arrays import to_array, type_code
from tmpatch.importer import Dims, InputShapes, Source, load_model, protect_model
from tmpatch.targets.target import as_names
from tmpatch.training.losses import add_loss
from tmpatch.training.modes import running_statistics, to_training_mode
from tmpatch.training.nodes import Term, Writer
from tmpatch.training.optimizers import Optimizer, choose_optimizer, clipped, require_amount
from tmpatch.training.weights import OPTIMIZER_PREFIX, choose_weights, constants_of, prune, save, separate

_TRAINING_DOMAIN = "ai.onnx.preview.training"
# The first with SoftmaxCrossEntropyLoss, and with a Dropout that can train.
_OLDEST_OPSET = 12


@dataclass(frozen=True)
class TrainingStep:
    model: onnx.ModelProto
    """Takes the batch and then the state. Gives the loss and then the new state, in the same order."""
    batch: list[str]
    """The forward model's inputs that the loss needs, and the target."""
    state: dict[str, np.ndarray]
    """To start from: the weights, the running statistics, and what the optimizer keeps."""
    weights: list[str]
    """Those that are trained."""

    def save(self, path: StrPath, state_path: StrPath) -> None:
        """As an .onnx and an .npz. If either cannot be written, neither is."""
        with atomic_write(state_path) as file:
            with zipfile.ZipFile(
                file, "w"
            ) as archive:  # `savez` would take some names for its own parameters.
                for name, array in self.state.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                        np.lib.format.write_array(entry, array)
            save(self.model, path)


def training_step(
    model: Source,
    *,
    loss: str = "cross-entropy",
    optimizer: str = "sgd",
    train: str | Iterable[str] = (),
    freeze: str | Iterable[str] = (),
    training_mode: bool = False,
    prediction: str | None = None,
    class_axis: int = 1,
    max_norm: float | None = None,
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    data_dir: StrPath | None = None,
    **settings: Any,
) -> TrainingStep:
    """`train` and `freeze` name weights, with a shell's wildcards. The `settings` are the optimizer's.

    The loss is of the output `prediction`, by default the first of floats. `training_mode` turns BatchNormalization
    and Dropout to that. `max_norm` clips the gradients.
    """
    method = choose_optimizer(optimizer, settings)
    if max_norm is not None:
        require_amount("max_norm", max_norm)
    proto, opset = _at_usable_opset(
        load_model(model, dims=dims, input_shapes=input_shapes, data_dir=data_dir)
    )
    graph = proto.graph
    separate(graph)
    writer = Writer(graph)
    if training_mode:
        to_training_mode(writer, opset)
    writer.prefix = "loss/"
    value = add_loss(writer, proto, loss, prediction, class_axis)
    del graph.output[:]
    prune(graph, {value.name})
    writer = Writer(graph)
    value = Term(writer, value.name, value.dtype)

    batch, constants = [each.name for each in graph.input], constants_of(graph)
    weights = choose_weights(graph, sorted(as_names(train)), sorted(as_names(freeze)))
    statistics = running_statistics(writer, constants)
    state = _State(writer)
    terms = {name: state.add(name, to_array(constants[name])) for name in (*weights, *statistics)}
    _drop_constants(graph, terms)
    state.new.update((name, Term(writer, new, terms[name].dtype)) for name, new in statistics.items())
    gradients = _gradients(value, [terms[name] for name in weights], [*batch, *statistics])
    _update(state, method, [terms[name] for name in weights], gradients, max_norm)

    _output(value, "loss", [])
    for name, array in state.initial.items():
        _output(state.new[name], f"new/{name}", array.shape)
    if all(entry.domain != _TRAINING_DOMAIN for entry in proto.opset_import):
        proto.opset_import.add(domain=_TRAINING_DOMAIN, version=1)
    return TrainingStep(proto, batch, state.initial, weights)


def write_step(model: Source, path: StrPath, state_path: StrPath, **keywords: Any) -> TrainingStep:
    protect_model(model, [path, state_path], keywords.get("data_dir"))
    if os.path.realpath(path) == os.path.realpath(state_path):
        raise TmpatchError("the step and its state need a file each")
    step = training_step(model, **keywords)
    step.save(path, state_path)
    return step


class _State:
    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.initial: dict[str, np.ndarray] = {}
        self.new: dict[str, Term] = {}

    def add(self, name: str, array: np.ndarray) -> Term:
        self.writer.graph.input.append(
            helper.make_tensor_value_info(name, type_code(array.dtype), array.shape)
        )
        self.initial[name] = np.array(array)
        return Term(self.writer, name, array.dtype)

    def of_optimizer(self, name: str, array: np.ndarray) -> Term:
        return self.add(self.writer.fresh(OPTIMIZER_PREFIX + name), array)


def _at_usable_opset(model: onnx.ModelProto) -> tuple[onnx.ModelProto, int]:
    opset = next((entry.version for entry in model.opset_import if not entry.domain), None)
    if opset is None:
        model.opset_import.add(domain="", version=_OLDEST_OPSET)
    elif opset < _OLDEST_OPSET:
        try:
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
        except (
            RuntimeError,
            onnx.version_converter.ConvertError,
            onnx.shape_inference.InferenceError,
        ) as error:
            cause = " ".join(str(error).split())[-300:]
            raise Unsupported(
                f"training needs opset {_OLDEST_OPSET}, and onnx cannot convert to it: {cause}"
            ) from None
    return model, max(opset or 0, _OLDEST_OPSET)


def _drop_constants(graph: onnx.GraphProto, names: Collection[str]) -> None:
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in names:
            del graph.initializer[index]
    for node in [node for node in graph.node if node.op_type == "Constant" and node.output[0] in names]:
        graph.node.remove(node)
    for value in [value for value in graph.value_info if value.name in names]:
        graph.value_info.remove(value)


def _gradients(loss: Term, weights: list[Term], others: list[str]) -> list[Term]:
    writer, xs = loss.writer, [w.name for w in weights]
    if narrow := [w.name for w in weights if w.dtype.name == "bfloat16"]:
        raise Unsupported(
            f"{narrow[0]!r} is bfloat16, which ONNX's Gradient does not take; export it as float32"
        )
    names = [writer.fresh(f"gradient/{name}") for name in xs]
    tensors = {value.name for value in writer.graph.input if value.type.HasField("tensor_type")}
    zs = [name for name in others if name in tensors]
    writer.graph.node.append(
        helper.make_node(
            "Gradient",
            xs + zs,
            names,
            writer.fresh("Gradient"),
            domain=_TRAINING_DOMAIN,
            xs=xs,
            zs=zs or None,
            y=loss.name,
        )
    )
    # onnx infers no types for a Gradient, and its checker needs them.
    types = {value.name: value.type for value in writer.graph.input}
    writer.graph.value_info.extend(helper.make_value_info(name, types[x]) for name, x in zip(names, xs))
    return [Term(writer, name, w.dtype) for name, w in zip(names, weights)]


def _update(
    state: _State, method: Optimizer, weights: list[Term], gradients: list[Term], max_norm: float | None
) -> None:
    """The small floats are updated in float32, and what is kept for them stays in that."""
    state.writer.prefix = OPTIMIZER_PREFIX
    rate = state.of_optimizer("learning_rate", np.array(method.learning_rate, np.float32))
    step = state.of_optimizer("step", np.array(0, np.int64))
    state.new |= {rate.name: rate, step.name: step + 1}
    update = method.update(rate, state.new[step.name].to(rate.dtype))
    gradients = [g.widen() for g in gradients]
    for w, g in zip(weights, gradients if max_norm is None else clipped(gradients, max_norm)):
        state.writer.prefix = f"{OPTIMIZER_PREFIX}{w.name}/"
        shape = state.initial[w.name].shape
        slots = [state.of_optimizer(f"{w.name}/{slot}", np.zeros(shape, g.dtype)) for slot in method.slots]
        for old, new in zip([w, *slots], update(w.widen(), g, *slots), strict=True):
            state.new[old.name] = new.to(old.dtype)


def _output(x: Term, wanted: str, shape: Iterable[int]) -> None:
    graph, name = x.writer.graph, x.writer.fresh(wanted)
    graph.node.append(helper.make_node("Identity", [x.name], [name], name))
    graph.output.append(helper.make_tensor_value_info(name, type_code(x.dtype), list(shape)))
