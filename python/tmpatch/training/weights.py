"""Which of a model's constants are weights, and how new values get back into it."""

from __future__ import annotations

import os
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

import numpy as np
import onnx
from onnx import TensorProto, helper

from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.files import StrPath, atomic_write, refuse_to_overwrite
from tmpatch.graph.arrays import from_array, numpy_type, to_array
from tmpatch.importer import Source, protect_model
from tmpatch.importer.files_read import whole_model
from tmpatch.importer.walk import all_nodes, reads
from tmpatch.training.losses import is_float

OPTIMIZER_PREFIX = "optimizer/"
"""Of the names of all state that is no part of the model."""

_LARGEST_MESSAGE = (1 << 31) - 1
# From these positions on, an op's inputs say how it computes, and are not learnt.
_FIRST_SETTING = {
    **dict.fromkeys(["Clip", "Dropout", "Pad", "Pow", "Resize", "Upsample", "CastLike", "QuantizeLinear"], 1),
    **dict.fromkeys(["Range", "OneHot", "Shape", "Size", "DequantizeLinear", "NonMaxSuppression"], 0),
    **dict.fromkeys(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"], 0),
    **dict.fromkeys(["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss", "RotaryEmbedding"], 1),
    **{"BatchNormalization": 3, "MatMulNBits": 1},
}
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "BatchNormalization", "InstanceNormalization")


def constants_of(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    """The graph's own tensors of floats: initializers, and the values of Constant nodes."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors.update(
        (n.output[0], n.attribute[0].t) for n in graph.node if n.op_type == "Constant" and n.attribute
    )
    return {name: tensor for name, tensor in tensors.items() if is_float(tensor.data_type)}


def separate(graph: onnx.GraphProto) -> None:
    """Exporters store equal tensors once. So in a fresh model, the ones and zeros of many layers are one tensor.

    Each layer gets its own again. Weights that are not all alike are tied on purpose.
    """
    stored = {
        tensor.name: tensor for tensor in graph.initializer if is_float(tensor.data_type) and tensor.dims
    }

    def is_uniform(name: str) -> bool:
        return name in stored and len(np.unique(to_array(stored[name]))) == 1

    def copy(source: str, name: str) -> None:
        stored[name] = graph.initializer.add()
        stored[name].CopyFrom(stored[source])
        stored[name].name = name

    for node in [node for node in graph.node if node.op_type == "Identity" and is_uniform(node.input[0])]:
        copy(node.input[0], node.output[0])
        graph.node.remove(node)
    uses = Counter(name for node in all_nodes(graph.node) for name in node.input)
    for node in graph.node:
        if node.op_type.endswith("Normalization"):
            for position, name in enumerate(node.input):
                if position and uses[name] > 1 and is_uniform(name):
                    uses[name] -= 1
                    node.input[position] = f"{node.output[0]}/input_{position}"
                    copy(name, node.input[position])


def choose_weights(graph: onnx.GraphProto, train: Iterable[str], freeze: Iterable[str]) -> list[str]:
    """Those that match `train`, or else all that look learnt, less those that match `freeze`."""
    constants, users = constants_of(graph), defaultdict(list)
    for node in all_nodes(graph.node):
        for position, name in enumerate(node.input):
            users[name].append((node.op_type, position))
    stored = {tensor.name for tensor in graph.initializer}

    def is_operand(name: str) -> bool:
        return any(position < _FIRST_SETTING.get(op, position + 1) for op, position in users[name])

    def looks_learnt(name: str) -> bool:
        array = to_array(constants[name])
        is_a_layers = "weight" in name or "bias" in name or any(op in _LAYERS for op, _ in users[name])
        return (array.size > 1 or is_a_layers) and bool(np.isfinite(array.astype(np.float64)).all())

    def matching(patterns: Iterable[str]) -> set[str]:
        found = set()
        for pattern in patterns:
            if not (
                names := {pattern} & constants.keys() or {n for n in constants if fnmatchcase(n, pattern)}
            ):
                raise TmpatchError(f"no weight matches {pattern!r}; there are {_some(constants)}")
            found |= names
        return found

    chosen = matching(train)
    if not chosen:
        learnt = set(filter(looks_learnt, filter(is_operand, constants)))
        chosen = learnt & stored or learnt  # A few exporters write every weight as a Constant node.
    chosen -= matching(freeze)
    if not (weights := [name for name in constants if name in chosen and is_operand(name)]):
        raise TmpatchError(
            f"there is no weight to train; the model's tensors of floats are {_some(constants)}"
        )
    return weights


def _some(names: Iterable[str]) -> str:
    listed = list(map(repr, names))
    return ", ".join(listed[:12] + ["..."] * (len(listed) > 12)) or "none"


def prune(graph: onnx.GraphProto, needed: set[str]) -> None:
    """Drop all that these values do not need. The nodes must be sorted."""
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if needed.isdisjoint(node.output):
            del graph.node[index]
            continue
        needed.update(reads(node))
    for values in (graph.input, graph.initializer):
        for index in reversed(range(len(values))):
            if values[index].name not in needed:
                del values[index]


def write_weights(
    model: Source,
    state: Mapping[str, np.ndarray] | StrPath,
    output: StrPath | None = None,
    *,
    data_dir: StrPath | None = None,
) -> onnx.ModelProto:
    """The forward model with the weights and running statistics of a training step's `state`, or of its .npz.

    Nothing else in it changes. With `output`, it is also written to that file.
    """
    protect_model(model, [output], data_dir)
    if isinstance(state, str | os.PathLike):
        refuse_to_overwrite([output], [state], "the state")
        state = _read_arrays(state)
    proto = whole_model(model, data_dir)
    separate(proto.graph)
    constants = constants_of(proto.graph)
    for name, values in state.items():
        if name.startswith(OPTIMIZER_PREFIX):
            continue
        if name not in constants:
            raise TmpatchError(f"the model has no weight {name!r}; is the state from another model?")
        old, array = constants[name], np.asarray(values)
        dtype = numpy_type(old.data_type)
        if (array.dtype, array.shape) != (dtype, tuple(old.dims)):
            raise TmpatchError(
                f"{name!r} is {array.dtype}{list(array.shape)}, but must be {dtype}{list(old.dims)}"
            )
        old.CopyFrom(from_array(array, old.name))
    if proto.ir_version < 4:  # Then every initializer is an input too.
        lacking = {t.name for t in proto.graph.initializer} - {value.name for value in proto.graph.input}
        proto.graph.input.extend(
            declared(name, constants[name]) for name in sorted(lacking & constants.keys())
        )
    if output is not None:
        save(proto, output)
    return proto


def declared(name: str, like: TensorProto) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, like.data_type, like.dims)


def save(model: onnx.ModelProto, path: StrPath) -> None:
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _LARGEST_MESSAGE - (1 << 20):
        raise Unsupported("a model of over 2 GB does not fit one file; save what the Python call returns")
    with atomic_write(path) as file:
        file.write(model.SerializeToString())


def _read_arrays(path: StrPath) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise TmpatchError(f"{os.fspath(path)} is no .npz file of arrays, or is damaged") from None
