"""Finding a tensor's bytes, wherever the model keeps them, and checking them against its shape."""

from __future__ import annotations

import math
import os
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.files import StrPath
from tmpatch.graph.arrays import from_array, to_array
from tmpatch.importer.formats import read_file
from tmpatch.importer.types import ELEMENT_TYPES
from tmpatch.importer.wire import SPAN_KEY

MAX_DENSIFIED_BYTES = 2 << 30


class Weights:
    def __init__(
        self,
        model_data: memoryview | None = None,
        model_path: Path | None = None,
        data_dir: StrPath | None = None,
    ) -> None:
        self._model_data = model_data or memoryview(b"")
        self._model_path = model_path
        self._data_dir = data_dir
        self._files: dict[str, memoryview] = {}

    @property
    def folders(self) -> list[Path]:
        """Where external data is looked for. A model that is a link has two folders."""
        if self._data_dir is not None:
            return [Path(self._data_dir).resolve()]
        path = self._model_path
        return [path.parent.resolve(), path.resolve().parent] if path else []

    def bytes_of(self, tensor: TensorProto, name: str) -> memoryview:
        """A numeric tensor's elements, packed as in `raw_data`. Bytes that lie in a file are not copied."""
        size = _packed_size(tensor, name)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external_bytes(entries, size, name)
        elif SPAN_KEY in entries:
            start, _, end = str(entries[SPAN_KEY]).partition(":")
            data = self._model_data[_parse_count(start, name) : _parse_count(end, name)]
        else:
            data = memoryview(tensor.raw_data or (_pack_typed_field(tensor, name) if size else b""))
        if len(data) != size:
            raise InvalidModel(
                f"tensor {name!r} has {len(data)} bytes, but its shape {list(tensor.dims)} needs {size}"
            )
        if tensor.data_type == TensorProto.BOOL and np.frombuffer(data, np.uint8).max(initial=0) > 1:
            return memoryview(np.frombuffer(data, np.uint8).astype(bool).tobytes())
        return data

    def strings_of(self, tensor: TensorProto, name: str) -> list[bytes]:
        if len(tensor.string_data) != _count(tensor, name):
            raise InvalidModel(
                f"tensor {name!r} has {len(tensor.string_data)} strings, but its shape is {list(tensor.dims)}"
            )
        return list(tensor.string_data)

    def flat_array(self, tensor: TensorProto, name: str) -> np.ndarray:
        if tensor.data_type == TensorProto.STRING:
            return np.array(self.strings_of(tensor, name), dtype=object)
        data = bytes(self.bytes_of(tensor, name))
        flat = TensorProto(data_type=tensor.data_type, dims=[_count(tensor, name)], raw_data=data)
        return to_array(flat)

    def densify(self, sparse: SparseTensorProto, name: str) -> TensorProto:
        dense = TensorProto(data_type=sparse.values.data_type, dims=sparse.dims)
        values, indices = self.flat_array(sparse.values, name), self.flat_array(sparse.indices, name)
        count = _count(dense, name)
        if count * values.itemsize >= MAX_DENSIFIED_BYTES:
            raise Unsupported(f"sparse tensor {name!r} is over the limit of 2 GiB once it is made dense")
        flat = np.full(count, b"", object) if values.dtype == object else np.zeros(count, values.dtype)
        try:
            if len(values):
                # Either one linear index for each value, or one row of coordinates.
                shape = tuple(sparse.dims) if len(sparse.indices.dims) == 2 else (count,)
                flat[np.ravel_multi_index(tuple(indices.reshape(len(values), -1).T), shape)] = values
        except (ValueError, TypeError):
            raise InvalidModel(f"the indices of sparse tensor {name!r} do not fit its shape") from None
        if values.dtype == object:
            dense.string_data.extend(flat)
        else:
            dense.raw_data = from_array(flat).raw_data
        return dense

    def _external_bytes(self, entries: dict[str, str], size: int, name: str) -> memoryview:
        location = entries.get("location")
        if not location or not isinstance(location, str) or "\0" in location:
            raise InvalidModel(f"tensor {name!r} has external data, but no usable location for it")
        if location not in self._files:
            self._files[location] = read_file(self._resolve(location, name))
        file = self._files[location]
        start = _parse_count(entries.get("offset", "0"), name)
        end = start + (_parse_count(entries.get("length", "0"), name) or size)
        if end > len(file):
            raise InvalidModel(
                f"external data {location!r} is truncated: it has {len(file)} bytes, "
                f"and tensor {name!r} ends at byte {end}"
            )
        return file[start:end]

    def _resolve(self, location: str, name: str) -> Path:
        subject = f"external data {location!r} of tensor {name!r}"
        if PureWindowsPath(location).anchor:  # Windows' rules cover POSIX's too.
            raise InvalidModel(f"{subject} is an absolute path; it must lie in the model's folder")
        if os.path.normpath(location.replace("\\", "/")).split(os.sep)[0] == "..":
            raise InvalidModel(f"{subject} is outside the model's folder")
        if not (folders := self.folders):
            raise InvalidModel(
                f"{subject} cannot be found without the model's folder; pass the model's path, or data_dir"
            )
        permitted = [*folders, *_blob_stores(folders[0], self._model_path)]
        for folder in folders:
            path = Path(os.path.realpath(folder / location))
            if os.path.isfile(path):
                if not any(path.is_relative_to(allowed) for allowed in permitted):
                    raise InvalidModel(f"{subject} is a link that leads outside the model's folder")
                return path
        raise InvalidModel(f"{subject} is missing: there is no such file in {folders[0]}")


def _blob_stores(folder: Path, model_path: Path | None) -> list[Path]:
    """In Hugging Face's cache, a snapshot's files are links into `blobs`: the repository's, or the whole hub's."""
    stores = []
    for snapshots in (parent for parent in folder.parents if parent.name == "snapshots"):
        stores.append(snapshots.parent / "blobs")
        if snapshots.parent.name.startswith("models--"):
            stores.append(snapshots.parent.parent / "blobs")
    if model_path:
        stores += [parent for parent in model_path.resolve().parents[:2] if parent.name == "blobs"]
    return stores


def _count(tensor: TensorProto, name: str) -> int:
    shape = tensor.dims[:]
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 1 << 63:
        raise InvalidModel(f"tensor {name!r} has the impossible shape {shape}")
    return math.prod(shape)


def _packed_size(tensor: TensorProto, name: str) -> int:
    if tensor.data_type not in ELEMENT_TYPES:
        raise InvalidModel(f"tensor {name!r} has the unknown element type {tensor.data_type}")
    return (_count(tensor, name) * ELEMENT_TYPES[tensor.data_type].bits + 7) // 8


def _pack_typed_field(tensor: TensorProto, name: str) -> bytes:
    field = helper.tensor_dtype_to_field(tensor.data_type)
    values = getattr(tensor, field)
    if not values:
        return b""
    if tensor.data_type == TensorProto.BOOL:  # onnx would keep only the lowest byte.
        return bytes(map(bool, values))
    if tensor.HasField("raw_data"):  # It is empty, but would hide the typed field from onnx.
        tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims, **{field: values})
    try:
        return from_array(to_array(tensor)).raw_data
    except (ValueError, TypeError, IndexError):
        raise InvalidModel(
            f"tensor {name!r} has {len(values)} values, which do not fit its shape {list(tensor.dims)}"
        ) from None


def _parse_count(text: str, name: str) -> int:
    if not (isinstance(text, str) and text.isdecimal() and len(text) <= 20):
        raise InvalidModel(f"the external data of tensor {name!r} has the bad offset or length {text!r}")
    return int(text)
