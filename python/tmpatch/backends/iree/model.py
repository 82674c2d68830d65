"""A file that `tmpatch compile` wrote, called with arrays by name."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tmpatch.backends.iree.metadata import ENTRY, KEY, Archive, Metadata, fingerprint
from tmpatch.backends.iree.runtime import Program
from tmpatch.errors import InvalidInput, TmpatchError
from tmpatch.files import StrPath
from tmpatch.graph.interface import Crossing

_HEAD_BYTES = 256
_IDENTIFIER = b"IREE"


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
    return Path(output).parent / f"{Path(output).stem}_params.irpa"


class CompiledModel:
    def __init__(
        self, source: StrPath | bytes, threads: int | None = None, params: StrPath | None = None
    ) -> None:
        self._program = Program(source, threads)
        text = self._program.reflection(ENTRY).get(KEY)
        if text is None:
            raise TmpatchError("the file does not name its inputs; make it with `tmpatch compile`")
        self.metadata = Metadata.from_json(text)
        if archive := self.metadata.archive:
            self._program.add_archive(archive.scope, params or _find_archive(source, archive))
        self._program.start()
        self._results = self.metadata.interface.result_types

    def run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all of them."""
        known = [output.name for output in self.metadata.outputs]
        if isinstance(output_names, str):
            raise InvalidInput(f"the outputs' names go in a list, such as [{output_names!r}]")
        for name in output_names or ():
            if name not in known:
                raise InvalidInput(f"the model has no output named {name!r}; it has {_listed(known)}")
        self._check_names(feeds)
        crossing = Crossing(self.metadata.interface)
        arguments = crossing.arguments([feeds.get(value.name) for value in self.metadata.inputs])
        results = crossing.results(self._program.call(ENTRY, arguments, self._results))
        return [results[known.index(name)] for name in output_names] if output_names else results

    def _check_names(self, feeds: Mapping[str, Any]) -> None:
        if not isinstance(feeds, Mapping):
            raise InvalidInput(f"the inputs go in a dict by name, not in a {type(feeds).__name__}")
        metadata = self.metadata
        known = [value.name for value in metadata.inputs]
        for name in [name for name in feeds if name not in known]:
            if name in metadata.constants:
                if fingerprint(np.asarray(feeds[name])) != metadata.constants[name]:
                    raise InvalidInput(f"input {name!r} was pinned to another value or type by --constant")
            elif any(value.name == name for value in metadata.defaults):
                raise InvalidInput(
                    f"input {name!r} has an initializer, which was compiled in; "
                    "to feed it, remove the initializer, or open the ONNX model itself"
                )
            else:
                raise InvalidInput(f"the model has no input named {name!r}; it has {_listed(known)}")
        if missing := [v.name for v in metadata.inputs if v.name not in feeds and not v.is_optional]:
            raise InvalidInput(f"no value is given for the input {_listed(missing)}")


def _find_archive(source: StrPath | bytes, archive: Archive) -> Path:
    if isinstance(source, bytes):
        raise TmpatchError(f"the model's weights are in {archive.path}; give its path as `params`")
    folder = Path(source).parent
    places = [folder / archive.path, folder / Path(archive.path).name, default_archive(source)]
    places.append(Path(source).resolve().parent / archive.path)
    for place in places:
        if place.is_file():
            return place
    raise TmpatchError(f"the model's weights are missing: put them at {places[0]}, or give `params`")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
