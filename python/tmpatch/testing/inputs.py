"""Seeded inputs that suit a model."""

from __future__ import annotations

import functools
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.graph.arrays import numpy_type
from tmpatch.importer.types import element_of, innermost, wrappers

DEFAULT_DIM = 2
"""The size of a dynamic dim that nobody chose. Not 1, which would hide broadcasting faults."""

IMAGE_SIDE = 32
"""Survives the five halvings of the usual convolutional network."""
_SEQUENCE_LENGTH = 3
_MOST_ELEMENTS = 1 << 31
_KEEPS_VALUES = {
    "Cast",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_LOOKUPS = {"Gather", "GatherBlockQuantized"}
_LOSSES = {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}
_EMBEDDING_TABLE_OF_INPUT = {0: 2, 1: 4, 8: 3}


def runtime_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The compiled function's arguments. An input with an initializer is a constant."""
    constants = {tensor.name for tensor in model.graph.initializer}
    constants |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    return [value for value in model.graph.input if value.name not in constants]


def seeded_inputs(
    model: onnx.ModelProto,
    *,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
) -> dict[str, Any]:
    """Normal floats, indices within the tables that they look up, masks of ones, other integers small."""
    random = np.random.default_rng(seed)
    feeds, sizes = dict[str, Any](), dict(dims or {})
    factors = _trained_factors(model.graph)
    for value in runtime_inputs(model):
        element = element_of(value.type)
        if not element:
            raise Unsupported(f"cannot make up a value for input {value.name!r}: it holds no tensors")
        shape = (input_shapes or {}).get(value.name)
        shape = _shape(value, sizes) if shape is None else shape
        if np.prod(shape, dtype=float) > _MOST_ELEMENTS:
            raise Unsupported(f"input {value.name!r} is too large to make up: {list(shape)}")
        draw = functools.partial(_drawn, model.graph, factors, value.name, numpy_type(element), shape, random)
        is_sequence = "sequence_type" in wrappers(value.type)
        feeds[value.name] = [draw() for _ in range(_SEQUENCE_LENGTH)] if is_sequence else draw()
    return feeds


def _drawn(
    graph: onnx.GraphProto,
    factors: set[str],
    name: str,
    dtype: np.dtype,
    shape: Sequence[int],
    random: np.random.Generator,
) -> np.ndarray:
    values: np.ndarray
    if dtype.kind == "O":
        words = np.array(_categories(graph, name) or ["a", "b"], object)
        values = words[random.integers(0, len(words), shape)]
    elif "mask" in name.lower():
        values = np.ones(shape)
    elif dtype == np.bool_:
        values = random.integers(0, 2, shape)
    elif "int" in dtype.name:
        rows = _smallest_table(graph, name)
        values = random.integers(0, rows, shape) if rows else random.integers(1, 4, shape)
    else:
        values = _for_training(factors, name, random.standard_normal(shape))
    return np.asarray(values).astype(dtype)


def _for_training(factors: set[str], name: str, values: np.ndarray) -> np.ndarray:
    """Weights that are inputs get the size that they start from, and means of squares are positive."""
    if name.startswith("optimizer/") and name.endswith(("/second_moment", "/learning_rate")):
        return np.abs(values)
    return values / np.sqrt(values[0].size) if name in factors and values.ndim > 1 and values.size else values


def _trained_factors(graph: onnx.GraphProto) -> set[str]:
    trainers = [node for node in graph.node if node.op_type in ("Gradient", "InPlaceAccumulatorV2")]
    trained = {
        each for node in trainers for name in node.input for each in (name, name.removesuffix("_grad"))
    }
    return trained and trained.intersection(name for node in graph.node for name in node.input[1:2])


def _categories(graph: onnx.GraphProto, name: str) -> list[str]:
    """The strings that the encoders downstream of an input know. The nodes must be sorted."""
    reached, words = {name}, list[bytes]()
    for node in graph.node:
        if not reached.isdisjoint(node.input):
            reached.update(node.output)
            keys = [each for each in node.attribute if each.name.startswith(("cats_", "classes_", "keys_"))]
            words += [word for each in keys for word in (*each.strings, *each.t.string_data)]
    return [word.decode(errors="replace") for word in dict.fromkeys(words)]


def _shape(value: onnx.ValueInfoProto, dims: dict[str, int]) -> list[int]:
    if not innermost(value.type).tensor_type.HasField("shape"):
        flag = shlex.quote(f"{value.name}=?,?")
        raise TmpatchError(
            f"input {value.name!r} has no rank; give --inputs, or for rank 2 --input-shape {flag}"
        )
    declared = innermost(value.type).tensor_type.shape.dim
    sizes = [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in declared]
    is_image = len(sizes) >= 4 and sizes[-2:] == [None, None]
    shape = []
    for axis, (dim, size) in enumerate(zip(declared, sizes)):
        default = IMAGE_SIDE if is_image and axis >= 2 else DEFAULT_DIM
        shape.append(_size_of(dim.dim_param, dims, default) if size is None else size)
    return shape


def _size_of(name: str, dims: dict[str, int], default: int) -> int:
    """A name has one size in all inputs. Exporters name the length of a cached mask `past + new`."""
    if name not in dims and "+" in name:
        terms = [term.strip() for term in name.split("+")]
        return sum(int(term) if term.isdecimal() else _size_of(term, dims, default) for term in terms)
    return dims.setdefault(name, default) if name else default


def _smallest_table(graph: onnx.GraphProto, name: str) -> int | None:
    """How many rows the shortest table has that this input indexes, if it indexes any."""
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    shapes |= {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in graph.input}
    users = defaultdict(list)
    for node in graph.node:
        if node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
        for position, operand in enumerate(node.input):
            users[operand].append((node, position))

    rows, pending = [], [name]
    while pending:
        for node, position in users.pop(pending.pop(), []):
            table, axis = [], 0
            if node.op_type in _KEEPS_VALUES and position == 0:
                pending.extend(node.output)
            elif node.op_type in _LOOKUPS and position == 1:
                table = shapes.get(node.input[0], [])
                axis = next((a.i for a in node.attribute if a.name in ("axis", "gather_axis")), 0)
            elif node.op_type in _LOSSES and position == 1:
                table = [2]  # the fewest classes
            elif node.op_type == "EmbedLayerNormalization" and position in _EMBEDDING_TABLE_OF_INPUT:
                table = shapes.get(node.input[_EMBEDDING_TABLE_OF_INPUT[position]], [])
            if -len(table) <= axis < len(table) and table[axis] > 0:
                rows.append(table[axis])
    return min(rows, default=None)
