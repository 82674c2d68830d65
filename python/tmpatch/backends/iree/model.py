"""A file that `tmpatch compile` wrote, called with arrays by name."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tmpatch.backends.iree.host import require_runnable
from tmpatch.backends.iree.metadata import ENTRY, KEY, NEVER, WHERE_FASTER, Archive, Metadata, fingerprint
from tmpatch.backends.iree.runtime import Program, Weights
from tmpatch.errors import InvalidInput, TmpatchError
from tmpatch.files import StrPath
from tmpatch.graph.interface import Crossing, unwrapped

_HEAD_BYTES = 256
_IDENTIFIER = b"IREE"
_SUFFIX = "_params.irpa"


def is_vmfb(source: object) -> bool:
    """By content: a flatbuffer with IREE's identifier, bare or as the first member of a zip archive."""
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        with open(source, "rb") as file:
            source = file.read(_HEAD_BYTES)
    if not isinstance(source, bytes | bytearray | memoryview):
        return False
    head = bytes(source[:_HEAD_BYTES])
    return head[8:12] == _IDENTIFIER or (head.startswith(b"PK\3\4") and b"module.fb" in head)


def default_archive(output: StrPath) -> Path:
    """Where `iree-import-onnx` puts it."""
    return Path(output).parent / f"{Path(output).stem}{_SUFFIX}"


class CompiledModel:
    def __init__(
        self, source: StrPath | bytes, threads: int | None = None, params: StrPath | bytes | None = None
    ) -> None:
        self._program, self._threads = Program(source, threads), threads
        text = self._program.reflection(ENTRY).get(KEY)
        if text is None:
            raise TmpatchError("the file does not name its inputs; make it with `tmpatch compile`")
        self.metadata = metadata = Metadata.from_json(text)
        if metadata.build:
            require_runnable(metadata.build, self._program.name)
        self._weights = None
        if archive := metadata.archive:
            self._weights = _find_weights(source, archive, params)
            self._program.add_archive(archive.scope, self._weights)
        self._interface = metadata.interface
        self._results = self._interface.result_types
        self._inputs = dict.fromkeys(value.name for value in metadata.inputs)
        self._outputs = {value.name: index for index, value in enumerate(metadata.outputs)}
        if metadata.workers == NEVER:
            self._program.use_no_workers()
        elif metadata.workers == WHERE_FASTER:
            self._program.use_workers_where_faster()
        self._program.start(len(self._inputs) + len(self._results))

    @property
    def archive_name(self) -> str | None:
        return self._weights.name if self._weights else None

    def __reduce__(self) -> tuple[Any, ...]:
        weights = self._weights.data.tobytes() if self._weights else None
        return CompiledModel, (self._program.data.tobytes(), self._threads, weights)

    def run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all of them."""
        if isinstance(output_names, str):
            raise InvalidInput(f"the outputs' names go in a list, such as [{output_names!r}]")
        for name in output_names or ():
            if name not in self._outputs:
                raise InvalidInput(f"the model has no output named {name!r}; it has {_listed(self._outputs)}")
        if type(feeds) is not dict or feeds.keys() != self._inputs.keys():
            self._check_names(feeds)
        crossing = Crossing(self._interface)
        arguments = crossing.arguments([feeds.get(name) for name in self._inputs])
        results = crossing.results(self._program.call(ENTRY, arguments, self._results))
        return [results[self._outputs[name]] for name in output_names] if output_names else results

    def _check_names(self, feeds: Mapping[str, Any]) -> None:
        if not isinstance(feeds, Mapping):
            raise InvalidInput(f"the inputs go in a dict by name, not in a {type(feeds).__name__}")
        metadata = self.metadata
        for name in [name for name in feeds if name not in self._inputs]:
            if name in metadata.constants:
                array = np.asarray(unwrapped(feeds[name]))
                if fingerprint(array) != metadata.constants[name]:
                    raise InvalidInput(f"input {name!r} was pinned to another value or type by --constant")
                if (shape := metadata.constant_shapes.get(name)) not in (None, list(array.shape)):
                    raise InvalidInput(
                        f"input {name!r} was pinned in the shape {shape}, not {list(array.shape)}"
                    )
            elif any(value.name == name for value in metadata.defaults):
                raise InvalidInput(
                    f"input {name!r} has an initializer, which was compiled in; "
                    "to feed it, remove the initializer, or open the ONNX model itself"
                )
            else:
                raise InvalidInput(f"the model has no input named {name!r}; it has {_listed(self._inputs)}")
        if missing := [v.name for v in metadata.inputs if v.name not in feeds and not v.is_optional]:
            raise InvalidInput(f"no value is given for the input {_listed(missing)}")


def _find_weights(source: StrPath | bytes, archive: Archive, given: StrPath | bytes | None) -> Weights:
    places: Sequence[StrPath | bytes] = [given] if given else _archives_near(source, archive)
    for place in places:
        weights = Weights(place)
        if weights.has_digest(archive.digest):
            return weights
    raise TmpatchError(
        f"{weights.name} holds other weights than the model was compiled with; "
        "give the right archive as `params`, or compile the model again"
    )


def _archives_near(source: StrPath | bytes, archive: Archive) -> list[Path]:
    if isinstance(source, bytes):
        raise TmpatchError(f"the model's weights are in {archive.path}; give its path as `params`")
    stated, namesake = Path(source).parent / archive.path, default_archive(source)
    places = [stated, Path(source).with_name(stated.name), Path(source).resolve().parent / archive.path]
    # A pair that was copied under a new name goes together, and an older file has no digest to say so.
    places.insert(0 if archive.path.endswith(_SUFFIX) else len(places), namesake)
    if found := [place for place in dict.fromkeys(places) if os.path.isfile(place)]:
        return found
    raise TmpatchError(f"the model's weights are missing: put them at {stated}, or give `params`")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
