"""What a compiled file says of its inputs, outputs and weights: JSON, in its entry point's reflection."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field

import numpy as np

from tmpatch.errors import TmpatchError
from tmpatch.graph.interface import KINDS, Interface, Value, record

ENTRY = "main"
KEY = "tmpatch.metadata"
VERSION = 1
"""Raised only when an older reader would misread a file. It ignores new keys, and refuses a new `kind`."""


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
    strings: list[str] = field(default_factory=list)

    @property
    def interface(self) -> Interface:
        return Interface(self.inputs, self.outputs, self.strings)

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)}, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> Metadata:
        try:
            data = json.loads(text)
            values = {
                key: [record(Value, each) for each in data[key]] for key in ("inputs", "outputs", "defaults")
            }
            kinds = {value.kind for each in values.values() for value in each}
            if data["version"] > VERSION or not kinds.issubset(KINDS):
                raise TmpatchError("a newer tmpatch compiled this file; upgrade, or compile it again")
            archive = data["archive"] and record(Archive, data["archive"])
            return Metadata(
                **values, constants=data["constants"], archive=archive, strings=data.get("strings", [])
            )
        except (ValueError, KeyError, TypeError):
            raise TmpatchError("the file's metadata is damaged, or from a newer tmpatch") from None


def fingerprint(array: np.ndarray) -> str:
    """Equal for arrays of one type that hold the same elements."""
    if array.dtype.kind in "OSU":
        return hashlib.sha256(json.dumps(array.astype(str).ravel().tolist()).encode()).hexdigest()
    return hashlib.sha256(array.dtype.name.encode() + array.tobytes()).hexdigest()
