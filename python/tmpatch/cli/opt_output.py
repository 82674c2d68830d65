"""Writing modules as text or bytecode, without copying their weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, BinaryIO

from torch_mlir import ir

from tmpatch.errors import TmpatchError
from tmpatch.importer.forked import CAN_FORK, run_forked


class _Sink:
    """Holds a write error back, since an exception must not unwind through MLIR."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: bytes) -> None:
        if self.error is None:
            try:
                self._file.write(data)
            except OSError as error:
                self.error = error


def write_to_stream(module: ir.Module, file: BinaryIO, bytecode: bool, printing: Mapping[str, Any]) -> None:
    sink = _Sink(file)
    _write(module, sink, bytecode, printing)
    if sink.error:
        raise sink.error


def write_to_file(module: ir.Module, path: str, bytecode: bool, printing: Mapping[str, Any]) -> None:
    """Given a path, MLIR writes by itself and copies nothing, but aborts if the disk is full."""
    if not CAN_FORK or not path.isprintable():
        with open(path, "wb") as file:
            write_to_stream(module, file, bytecode, printing)
        return
    reading, writing = os.pipe()

    def write() -> int:
        os.set_blocking(writing, False)
        os.dup2(writing, 2)
        _write(module, path, bytecode, printing)
        return 0

    with open(reading, "rb") as complaints:
        with open(writing, "wb"):
            code = run_forked(write)
        if code != 0:
            cause = complaints.read().decode(errors="replace").strip().rpartition(": ")[2]
            raise TmpatchError(f"cannot write the output: {cause or 'the writer was stopped'}")


def _write(module: ir.Module, target: _Sink | str, bytecode: bool, printing: Mapping[str, Any]) -> None:
    if bytecode:
        module.operation.write_bytecode(target)
    else:
        module.operation.print(file=target, binary=True, assume_verified=True, **printing)
