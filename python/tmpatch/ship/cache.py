"""Compiled models, kept in the user's cache folder so that a model is compiled once."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from tmpatch.backends.iree.host import host_identity
from tmpatch.backends.iree.metadata import fingerprint
from tmpatch.backends.iree.model import CompiledModel
from tmpatch.backends.iree.tools import require_iree
from tmpatch.driver.options import Options, gather
from tmpatch.errors import TmpatchError
from tmpatch.files import scratch_folder

if TYPE_CHECKING:
    from tmpatch.importer import Source

_LIMIT_VARIABLE = "TMPATCH_CACHE_MB"
_DEFAULT_LIMIT_MB = 4096
_MODEL, _RECORD = "model.vmfb", "record.json"
_TOOLS = ("tmpatch", "torch-mlir", "onnx", "numpy", "iree-base-compiler", "iree-base-runtime")
_CHUNK_BYTES = 1 << 20

Opened = tuple[CompiledModel, list[str]]
"""With the warnings that compiling it gave."""


class _NoKey(Exception):
    """Nothing would tell whether a later call means the same."""


def open_compiled(source: Source, keywords: Mapping[str, Any], threads: int | None, cache: bool) -> Opened:
    """`keywords` are those of `compile`."""
    require_iree()
    limit = _limit_bytes()
    key = _key(source, keywords) if cache and limit else None
    if key and (found := _open_entry(_folder() / key, threads)):
        return found

    from tmpatch.driver.rewrite import warm_up
    from tmpatch.ship.compile import compile

    warm_up(Options())
    with scratch_folder() as folder:
        result = compile(source, Path(folder, _MODEL), **keywords)
        # The model's files may have changed while it was compiled.
        if key and _size(Path(folder)) <= limit and key == _key(source, keywords):
            with suppress(OSError):  # The cache is read-only or full, or another process was first.
                _store(Path(folder), list(result.warnings), key)
                _evict(limit)
        return CompiledModel(result.output, threads), list(result.warnings)


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tmpatch", "compiled")


def _limit_bytes() -> int:
    text = os.environ.get(_LIMIT_VARIABLE) or str(_DEFAULT_LIMIT_MB)
    if not text.isdecimal():
        raise TmpatchError(f"{_LIMIT_VARIABLE} must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


def _open_entry(entry: Path, threads: int | None) -> Opened | None:
    with suppress(OSError, ValueError, KeyError, TypeError, TmpatchError):
        record = json.loads((entry / _RECORD).read_bytes())
        if record["checksums"] == _checksums(entry):
            with suppress(OSError):
                os.utime(entry)
            return CompiledModel(entry / _MODEL, threads), list(record["warnings"])
    shutil.rmtree(entry, ignore_errors=True)
    return None


def _store(built: Path, warnings: list[str], key: str) -> None:
    """An entry appears whole, by a rename. It holds machine code, so only its owner may write to it."""
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_folder()) as staging:
        entry = Path(shutil.copytree(built, Path(staging, key)))
        (entry / _RECORD).write_text(json.dumps({"checksums": _checksums(built), "warnings": warnings}))
        entry.rename(_folder() / key)


def _evict(limit: int) -> None:
    """Drop the entries that were used longest ago."""
    for entry in sorted(_folder().iterdir(), key=os.path.getmtime, reverse=True):
        limit -= _size(entry)
        if limit < 0:
            shutil.rmtree(entry, ignore_errors=True)


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _checksums(entry: Path) -> dict[str, int]:
    sums = {path.name: 0 for path in entry.iterdir() if path.name != _RECORD}
    for name in sums:
        for chunk in _chunks(entry / name):
            sums[name] = zlib.crc32(chunk, sums[name])
    return sums


def _key(source: Source, keywords: Mapping[str, Any]) -> str | None:
    from tmpatch.importer.files_read import data_files

    if keywords.get("save_params_to") or not keywords.get("save_params", True):
        return None
    given = {each.name: keywords[each.name] for each in fields(Options) if each.name in keywords}
    others = {name: keywords[name] for name in keywords.keys() - {*given, "options", "progress"}}
    options = gather(keywords.get("options"), given)
    try:
        software = _software()
        model = _digest(source)
        data = [_digest(path) for path in sorted(data_files(source, options.data_dir)) if path.is_file()]
        plain = _plain([replace(options, rules=()), others])
        rewritten = _rewritten(source, options) if options.rules else None
    except (_NoKey, OSError, TmpatchError):
        return None
    return _digest(repr([model, data, plain, rewritten, software, host_identity()]).encode())


def _rewritten(source: Source, options: Options) -> str:
    """A user's rule is code, which may depend on anything. So the IR that it gives stands for it."""
    from tmpatch.driver.compile import for_compiling
    from tmpatch.driver.goal import choose_goal
    from tmpatch.driver.rewrite import import_source
    from tmpatch.driver.supervise import label, supervised

    chosen = for_compiling(options)
    if choose_goal(chosen).backend != choose_goal(for_compiling(replace(options, rules=()))).backend:
        raise _NoKey

    def work(_: object) -> str:
        digest = hashlib.sha256()
        import_source(source, chosen).module.operation.write_bytecode(SimpleNamespace(write=digest.update))
        return digest.hexdigest()

    return supervised(work, f"importing {label(source)}", None)


def _digest(source: Source) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        digest = hashlib.sha256()
        for chunk in _chunks(Path(source)):
            digest.update(chunk)
        return digest.hexdigest()
    if hasattr(source, "SerializeToString"):
        from google.protobuf.message import EncodeError

        with suppress(EncodeError, ValueError):  # It is over 2 GB.
            return _digest(source.SerializeToString(deterministic=True))
    raise _NoKey


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _plain(value: Any) -> Any:
    """An option as data. A target is code, with a back end that no IR shows."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, fingerprint(np.asarray(value))
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, Mapping):
        return {name: _plain(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, Options):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    raise _NoKey


def _software() -> list[Any]:
    """Versions, and the source files of tmpatch and its packs, which an editable install changes under one version."""
    entries = [
        each for group in ("rules", "targets") for each in metadata.entry_points(group=f"tmpatch.{group}")
    ]
    files: list[Path] = []
    for package in sorted({"tmpatch", *(each.module.partition(".")[0] for each in entries)}):
        if spec := importlib.util.find_spec(package):
            folders = spec.submodule_search_locations or ()
            files += [path for folder in folders for path in Path(folder).rglob("*.py")] or [
                Path(spec.origin or "")
            ]
    return [
        [metadata.version(name) for name in _TOOLS],
        sorted((each.name, each.value) for each in entries),
        sorted(map(_digest, files)),
    ]
