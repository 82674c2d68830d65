"""What a compiled file says of its inputs, outputs and weights: JSON, in its entry point's reflection."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar

import numpy as np

from tmpatch.errors import TmpatchError
from tmpatch.ir.dtype import DType

ENTRY = "main"
KEY = "tmpatch.metadata"
VERSION = 1
"""Raised only when an older reader would misread a file. It ignores new keys, and refuses a new `kind`."""

_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Value:
    """An input or an output. `name`, `type` and `shape` are as on onnxruntime's `NodeArg`."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    element: int
    """The `TensorProto.DataType` of the tensor that crosses."""
    kind: str = "tensor"
    """How the value crosses. A `tensor` is one argument or result, as it is."""

    @property
    def dtype(self) -> np.dtype:
        return DType.from_onnx(self.element).numpy

    @staticmethod
    def tensor(name: str, dtype: DType, shape: list[int | str | None]) -> Value:
        return Value(name, f"tensor({dtype.onnx_name})", shape, dtype.code)


@dataclass(frozen=True)
class Archive:
    scope: str
    path: str
    """From the compiled file's folder."""


@dataclass(frozen=True)
class Metadata:
    inputs: list[Value]
    outputs: list[Value]
    defaults: list[Value] = field(default_factory=list)
    """Inputs that have an initializer, which was compiled in."""
    constants: dict[str, str] = field(default_factory=dict)
    """The `fingerprint` of each input that the user pinned to a value."""
    archive: Archive | None = None

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> Metadata:
        try:
            data = json.loads(text)
            values = {
                key: [_record(Value, each) for each in data[key]] for key in ("inputs", "outputs", "defaults")
            }
            kinds = {value.kind for each in values.values() for value in each}
            if data["version"] > VERSION or kinds - {"tensor"}:
                raise TmpatchError("a newer tmpatch compiled this file; upgrade, or compile it again")
            archive = data["archive"] and _record(Archive, data["archive"])
            return Metadata(**values, constants=data["constants"], archive=archive)
        except (ValueError, KeyError, TypeError):
            raise TmpatchError("the file's metadata is damaged, or from a newer tmpatch") from None


def fingerprint(array: np.ndarray) -> str:
    """Equal for arrays of one type that hold the same elements."""
    return hashlib.sha256(array.dtype.name.encode() + array.tobytes()).hexdigest()


def _record(kind: type[_Record], data: dict[str, Any]) -> _Record:
    return kind(**{each.name: data[each.name] for each in fields(kind)})  # type: ignore[arg-type]
