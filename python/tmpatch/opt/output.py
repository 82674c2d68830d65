"""Writing a module to a file, without copying its weights."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import write_module
from tmpatch.errors import TmpatchError
from tmpatch.processes.forking import CAN_FORK, run_forked


def write_to_file(module: ir.Module, path: str, bytecode: bool, printing: Mapping[str, Any]) -> None:
    """Given a path, MLIR writes by itself and copies nothing, but aborts if the disk is full."""
    if not CAN_FORK or not path.isprintable():
        with open(path, "wb") as file:
            write_module(module, file, bytecode, printing)
        return
    reading, writing = os.pipe()

    def write() -> int:
        os.set_blocking(writing, False)
        os.dup2(writing, 2)
        write_module(module, path, bytecode, printing)
        return 0

    with open(reading, "rb") as complaints:
        with open(writing, "wb"):
            code = run_forked(write)
        if code != 0:
            cause = complaints.read().decode(errors="replace").strip().rpartition(": ")[2]
            raise TmpatchError(f"cannot write the output: {cause or 'the writer was stopped'}")
