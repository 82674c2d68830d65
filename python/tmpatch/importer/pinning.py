"""Pinning the dims or the values of a model's inputs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from numbers import Integral

import numpy as np
from onnx import ModelProto, TensorShapeProto, TypeProto

from tmpatch.errors import TmpatchError
from tmpatch.graph.arrays import from_array
from tmpatch.graph.dtype import STRING, DType
from tmpatch.importer.graph import Graph
from tmpatch.importer.sources import Constants, Dims, InputShapes
from tmpatch.importer.types import innermost

# Exporters write these for "any size". Two such dims need not be equal.
_PLACEHOLDERS = {"", "?", "*", "_", "none", "null", "unk", "unknown", "any", "dyn", "dynamic"}


def dim_name(dim: TensorShapeProto.Dimension) -> str:
    """The dim's name if it has a meaningful one, else the empty string."""
    name = dim.dim_param
    if not isinstance(name, str) or name.strip().lower() in _PLACEHOLDERS or name.lstrip("-").isdecimal():
        return ""
    return name


def pin_inputs(graph: Graph, dims: Dims, input_shapes: InputShapes) -> None:
    """A named dim that an input's shape pins is pinned in the other inputs too."""
    if not dims and not input_shapes:
        return
    for name in graph.inputs:
        copy = TypeProto()
        copy.CopyFrom(graph.types.get(name, copy))
        graph.types[name] = copy
    input_dims = [dim for name in graph.inputs for dim in _dims_of(graph.types[name])]
    _check_known("input dim", dims, [dim.dim_param for dim in input_dims if dim.dim_param])
    _check_known("input", input_shapes, graph.inputs)
    sizes = {name: _checked_size(size, f"dim {name!r}") for name, size in dims.items()}

    implied: dict[str, set[int]] = defaultdict(set)
    for name, shape in input_shapes.items():
        for dim, size in _match_rank(name, graph.types[name], shape):
            if size is None or size == -1 or isinstance(size, str):
                if isinstance(size, str) and not _is_static(dim):
                    dim.dim_param = size
                continue
            size = _checked_size(size, f"a dim of input {name!r}")
            required = dim.dim_value if _is_static(dim) else sizes.get(dim.dim_param, size)
            if size != required:
                raise TmpatchError(
                    f"shape {list(shape)} of input {name!r} has {size} where {required} is fixed"
                )
            if dim_name(dim):
                implied[dim.dim_param].add(size)
            dim.dim_value = size
    sizes |= {name: min(found) for name, found in implied.items() if len(found) == 1}
    for name in graph.inputs:
        for dim in _dims_of(graph.types[name]):
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]


def unscalar_inputs(graph: Graph, input_shapes: InputShapes) -> list[str]:
    """Take the rank from the scalar inputs that are given dims: some exporters write no dims for any shape."""
    names = []
    for name in graph.inputs:
        tensor = graph.types.get(name, TypeProto()).tensor_type
        if len(input_shapes.get(name, ())) and tensor.HasField("shape") and not tensor.shape.dim:
            graph.types[name] = TypeProto(tensor_type=TypeProto.Tensor(elem_type=tensor.elem_type))
            names.append(name)
    return names


def pin_constants(graph: Graph, proto: ModelProto, constants: Constants) -> dict[str, np.ndarray]:
    """Turn inputs into initializers, or replace their defaults. Returns the values in the inputs' types."""
    _check_known("input", constants, [*graph.inputs, *(info.name for info in proto.graph.input)])
    arrays = {
        name: _as_input(name, graph.types.get(name, TypeProto()), constants[name]) for name in constants
    }
    pin_inputs(graph, {}, {name: array.shape for name, array in arrays.items() if name in graph.inputs})
    for name, array in arrays.items():
        graph.initializers[name] = from_array(array, name)
        del graph.types[name]
    graph.inputs = [name for name in graph.inputs if name not in arrays]
    return arrays


def _as_input(name: str, proto: TypeProto, value: object) -> np.ndarray:
    """One number fills the input's shape, and a flat list is folded into it."""
    if not proto.HasField("tensor_type"):
        raise TmpatchError(f"input {name!r} is not a tensor, so it cannot be a constant")
    dtype = DType.from_onnx(proto.tensor_type.elem_type)
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            array = given.astype(dtype.numpy)
        is_kept = np.isfinite(array) == np.isfinite(given) if dtype.is_float else array == given
        fits = (given.dtype.kind in "OSU") == (dtype is STRING) and bool(np.all(is_kept))
    except (ValueError, TypeError, OverflowError):
        fits = False
    if not fits:
        raise TmpatchError(f"input {name!r} is {dtype}, so it cannot be {value!r:.60}")
    if not proto.tensor_type.HasField("shape"):
        return array
    sizes = [dim.dim_value if _is_static(dim) else None for dim in _dims_of(proto)]
    least = [1 if size is None else size for size in sizes]
    if array.ndim == 0:
        return np.full(least, array)
    if array.ndim == 1 and array.size == math.prod(least):
        return array.reshape(least)
    if array.ndim != len(sizes) or any(size not in (None, has) for size, has in zip(sizes, array.shape)):
        raise TmpatchError(f"input {name!r} has the shape {sizes}, but its value has {list(array.shape)}")
    return array


def _is_static(dim: TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _dims_of(proto: TypeProto) -> Sequence[TensorShapeProto.Dimension]:
    return innermost(proto).tensor_type.shape.dim


def _match_rank(
    name: str, proto: TypeProto, shape: Sequence[int | str | None]
) -> Iterable[tuple[TensorShapeProto.Dimension, int | str | None]]:
    if not innermost(proto).HasField("tensor_type"):
        raise TmpatchError(f"input {name!r} is not a tensor, so it takes no shape")
    tensor = innermost(proto).tensor_type
    if not tensor.HasField("shape"):
        tensor.shape.CopyFrom(TensorShapeProto(dim=[TensorShapeProto.Dimension() for _ in shape]))
    if len(tensor.shape.dim) != len(shape):
        raise TmpatchError(f"input {name!r} has rank {len(tensor.shape.dim)}, so it cannot be {list(shape)}")
    return zip(tensor.shape.dim, shape)


def _check_known(kind: str, given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            choices = ", ".join(map(repr, dict.fromkeys(known))) or "none"
            raise TmpatchError(f"the model has no {kind} named {name!r}; it has {choices}")


def _checked_size(size: object, subject: str) -> int:
    if not isinstance(size, Integral) or not 0 <= int(size) < 1 << 63:
        raise TmpatchError(f"{subject} cannot have the size {size!r}")
    return int(size)
