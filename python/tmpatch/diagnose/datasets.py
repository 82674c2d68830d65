"""Inputs and expected values on disk: a NumPy .npz, or an ONNX `test_data_set` folder."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.ir.arrays import from_array, numpy_type, to_array
from tmpatch.run.inputs import runtime_inputs

Feeds = dict[str, np.ndarray]


def read_data(
    model: onnx.ModelProto, data: StrPath | Mapping[str, np.ndarray]
) -> tuple[Feeds, list[np.ndarray]]:
    """The inputs, checked against the model's, and the expected outputs if a folder has any."""
    declared = runtime_inputs(model)
    given, stored = _read(model, data)
    if unknown := sorted(given.keys() - {value.name for value in declared}):
        expected = ", ".join(repr(value.name) for value in declared) or "none"
        raise TmpatchError(f"the model takes no input named {unknown[0]!r}; it takes {expected}")
    return {value.name: _fitted(value, given) for value in declared}, stored


def ranks_in(model: onnx.ModelProto, data: StrPath | Mapping[str, np.ndarray]) -> dict[str, list[None]]:
    """Dynamic shapes of the data's ranks, for the inputs that the model gives no dims."""
    given, _ = _read(model, data)
    shapes = {value.name: value.type.tensor_type for value in runtime_inputs(model)}
    return {
        name: [None] * np.ndim(given[name])
        for name, tensor in shapes.items()
        if name in given and tensor.elem_type and not tensor.shape.dim
        if np.ndim(given[name]) or not tensor.HasField("shape")
    }


def _read(model: onnx.ModelProto, data: StrPath | Mapping[str, np.ndarray]) -> tuple[Feeds, list[np.ndarray]]:
    declared = runtime_inputs(model)
    stored: list[np.ndarray] = []
    if isinstance(data, Mapping):
        given = dict(data)
    elif os.path.isdir(data):
        tensors, names = _read_tensors(Path(data), "input"), [value.name for value in declared]
        by_name = all(name in names for name, _ in tensors)
        given = dict(tensors) if by_name else dict(zip(names, (array for _, array in tensors)))
        stored = [array for _, array in _read_tensors(Path(data), "output")]
    else:
        given = _read_npz(data)
    return given, stored


def write_data_set(folder: Path, feeds: Feeds, names: Sequence[str], expected: Sequence[np.ndarray]) -> None:
    folder.mkdir()
    for role, tensors in (("input", feeds.items()), ("output", zip(names, expected))):
        for index, (name, array) in enumerate(tensors):
            (folder / f"{role}_{index}.pb").write_bytes(from_array(array, name).SerializeToString())


def _read_tensors(folder: Path, role: str) -> list[tuple[str, np.ndarray]]:
    tensors: list[tuple[str, np.ndarray]] = []
    while (path := folder / f"{role}_{len(tensors)}.pb").exists():
        try:
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            if tensor.external_data:
                raise ValueError("its data is in another file")
            tensors.append((tensor.name, to_array(tensor)))
        except Exception as error:  # From protobuf, onnx or NumPy.
            raise TmpatchError(f"{path} is not an ONNX tensor: {error}") from None
    return tensors


def _read_npz(path: StrPath) -> Feeds:
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is neither an .npz file nor a test_data_set folder")
            file.seek(0)
            return dict(np.load(file, allow_pickle=False))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise TmpatchError(f"cannot read inputs from {path}: {getattr(error, 'strerror', error)}") from None


def _fitted(value: onnx.ValueInfoProto, given: Feeds) -> np.ndarray:
    if value.name not in given:
        raise TmpatchError(f"the inputs have no value for {value.name!r}")
    if not value.type.tensor_type.elem_type:
        raise TmpatchError(f"input {value.name!r} is not a tensor, so compiled code cannot be given it")
    array, tensor_type = np.asarray(given[value.name]), value.type.tensor_type
    dtype = numpy_type(tensor_type.elem_type)
    if array.dtype == np.dtype(f"V{dtype.itemsize}"):
        array = array.view(dtype)  # An .npz keeps the bits of a bfloat16, but not its type.
    sizes = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in tensor_type.shape.dim
    ]
    fits = len(sizes) == array.ndim and all(want in (None, size) for want, size in zip(sizes, array.shape))
    if array.dtype != dtype or not (fits or not tensor_type.HasField("shape")):
        wanted = ", ".join("?" if size is None else str(size) for size in sizes)
        raise TmpatchError(
            f"input {value.name!r} must be {dtype}[{wanted}], not {array.dtype}{list(array.shape)}"
        )
    return array
