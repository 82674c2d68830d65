"""Inputs and expected values on disk: a NumPy .npz, or an ONNX `test_data_set` folder."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.graph.arrays import from_array, numpy_type, to_array
from tmpatch.graph.dtype import DType
from tmpatch.importer.types import element_of, innermost, wrappers
from tmpatch.testing.inputs import runtime_inputs

Feeds = dict[str, Any]
"""Arrays, with a list of them for a sequence and None for an empty optional."""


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
    found = {}
    for value in runtime_inputs(model):
        tensor = innermost(value.type).tensor_type
        ranks = {np.ndim(item) for item in _tensors(value, given.get(value.name))}
        is_open = not tensor.HasField("shape") or (not tensor.shape.dim and ranks != {0})
        if tensor.elem_type and is_open and len(ranks) == 1:
            found[value.name] = [None] * ranks.pop()
    return found


def _is_sequence(value: onnx.ValueInfoProto) -> bool:
    return "sequence_type" in wrappers(value.type)


def _tensors(value: onnx.ValueInfoProto, given: Any) -> list[Any]:
    """An array that is given for a sequence holds its items along the first axis."""
    if given is None:
        return []
    if _is_sequence(value) and not isinstance(given, list | tuple) and not np.ndim(given):
        raise TmpatchError(f"input {value.name!r} must be a list of arrays")
    return list(given) if _is_sequence(value) else [given]


def _read(model: onnx.ModelProto, data: StrPath | Mapping[str, np.ndarray]) -> tuple[Feeds, list[np.ndarray]]:
    declared = runtime_inputs(model)
    stored: list[np.ndarray] = []
    if isinstance(data, Mapping):
        given = dict(data)
    elif os.path.isdir(data):
        values, names = _read_values(Path(data), "input", declared), [value.name for value in declared]
        by_name = all(name in names for name, _ in values)
        given = dict(values) if by_name else dict(zip(names, (array for _, array in values)))
        if not _has_maps(model.graph.output):
            stored = [array for _, array in _read_values(Path(data), "output", model.graph.output)]
    else:
        given = _read_npz(data)
    return given, stored


def _has_maps(values: Sequence[onnx.ValueInfoProto]) -> bool:
    return any(innermost(value.type).HasField("map_type") for value in values)


def write_data_set(folder: Path, model: onnx.ModelProto, feeds: Feeds, expected: Sequence[Any]) -> None:
    """Maps are not stored, and then no output is."""
    folder.mkdir()
    inputs, outputs = runtime_inputs(model), model.graph.output
    roles = {
        "input": [(value, feeds[value.name]) for value in inputs if value.name in feeds],
        "output": [] if _has_maps(outputs) else list(zip(outputs, expected)),
    }
    for role, values in roles.items():
        for index, (value, given) in enumerate(values):
            proto = _as_proto(given, wrappers(value.type), value.name)
            (folder / f"{role}_{index}.pb").write_bytes(proto.SerializeToString())


def _as_proto(given: Any, around: Sequence[str], name: str) -> Any:
    if not around:
        return from_array(given, name)
    if around[0] == "sequence_type":
        items = map(from_array, given)
        return onnx.SequenceProto(name=name, elem_type=onnx.SequenceProto.TENSOR, tensor_values=items)
    field = "sequence" if around[1:] else "tensor"
    held: dict[str, Any] = {} if given is None else {f"{field}_value": _as_proto(given, around[1:], name)}
    return onnx.OptionalProto(name=name, elem_type=getattr(onnx.OptionalProto, field.upper()), **held)


def _read_values(folder: Path, role: str, declared: Sequence[onnx.ValueInfoProto]) -> list[tuple[str, Any]]:
    values: list[tuple[str, Any]] = []
    while (path := folder / f"{role}_{len(values)}.pb").exists():
        around = wrappers(declared[len(values)].type) if len(values) < len(declared) else ()
        kind = around[0].removesuffix("_type") if around else "tensor"
        try:
            proto = getattr(onnx, f"{kind.title()}Proto").FromString(path.read_bytes())
            values.append((proto.name, _from_proto(proto)))
        except Exception as error:  # From protobuf, onnx or NumPy.
            raise TmpatchError(f"{path} is not an ONNX {kind}: {error}") from None
    return values


def _from_proto(proto: Any) -> Any:
    if isinstance(proto, onnx.OptionalProto):
        held = [field for field in ("tensor_value", "sequence_value") if proto.HasField(field)]
        return _from_proto(getattr(proto, held[0])) if held else None
    if isinstance(proto, onnx.SequenceProto):
        return [_from_proto(item) for item in proto.tensor_values]
    if proto.external_data:
        raise ValueError("its data is in another file")
    return to_array(proto)


def _read_npz(path: StrPath) -> Feeds:
    try:
        with open(path, "rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is neither an .npz file nor a test_data_set folder")
            file.seek(0)
            return dict(np.load(file, allow_pickle=False))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise TmpatchError(f"cannot read inputs from {path}: {getattr(error, 'strerror', error)}") from None


def _fitted(value: onnx.ValueInfoProto, given: Feeds) -> Any:
    if given.get(value.name) is None:
        if value.type.HasField("optional_type"):
            return None
        raise TmpatchError(f"the inputs have no value for {value.name!r}")
    if not element_of(value.type):
        raise TmpatchError(f"input {value.name!r} is not a tensor, so compiled code cannot be given it")
    items = [_fitted_tensor(value, np.asarray(item)) for item in _tensors(value, given[value.name])]
    return items if _is_sequence(value) else items[0]


def _fitted_tensor(value: onnx.ValueInfoProto, array: np.ndarray) -> np.ndarray:
    tensor_type = innermost(value.type).tensor_type
    dtype = numpy_type(tensor_type.elem_type)
    if dtype.kind == "O" and array.dtype.kind in "SU":
        array = (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array).astype(object)
    elif dtype.kind != "O" and array.dtype == np.dtype(f"V{dtype.itemsize}"):
        array = array.view(dtype)  # An .npz keeps the bits of a bfloat16, but not its type.
    sizes = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in tensor_type.shape.dim
    ]
    fits = len(sizes) == array.ndim and all(want in (None, size) for want, size in zip(sizes, array.shape))
    if array.dtype != dtype or not (fits or not tensor_type.HasField("shape")):
        wanted = ", ".join("?" if size is None else str(size) for size in sizes)
        raise TmpatchError(
            f"input {value.name!r} must be {DType.from_numpy(dtype)}[{wanted}], not {array.dtype}{list(array.shape)}"
        )
    return array
