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
ALWAYS, NEVER, WHERE_FASTER = "always", "never", "where faster"


@dataclass(frozen=True)
class Archive:
    scope: str
    path: str
    """From the compiled file's folder."""
    digest: str = ""
    """Of all the weights. Each entry of the archive carries it."""


@dataclass(frozen=True)
class Build:
    """What a file was built with, and for."""

    compiler: str
    triple: str
    features: list[str]
    host: str = ""
    """The `host_identity` of the machine, if it was built for that machine."""


@dataclass(frozen=True)
class ModelMetadata:
    """As onnxruntime's."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 2**63 - 1
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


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
    constant_shapes: dict[str, list[int]] = field(default_factory=dict)
    initializers: dict[str, int] = field(default_factory=dict)
    """The element type of each, by name."""
    model: ModelMetadata = field(default_factory=ModelMetadata)
    build: Build | None = None
    workers: str = ALWAYS
    """When a session with several threads gives a call to them."""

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
            records = {
                key: record(kind, data[key])
                for key, kind in (("archive", Archive), ("model", ModelMetadata), ("build", Build))
                if data.get(key)
            }
            return record(Metadata, data | values | records)
        except (ValueError, KeyError, TypeError):
            raise TmpatchError("the file's metadata is damaged, or from a newer tmpatch") from None


def fingerprint(array: np.ndarray) -> str:
    """Equal for arrays of one type that hold the same elements."""
    if array.dtype.kind in "OSU":
        return hashlib.sha256(json.dumps(array.astype(str).ravel().tolist()).encode()).hexdigest()
    return hashlib.sha256(array.dtype.name.encode() + array.tobytes()).hexdigest()
