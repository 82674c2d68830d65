"""Runs TOSA by Arm's serializer and reference model. Being programs, they may be in another environment."""

from __future__ import annotations

import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

import ml_dtypes
import numpy as np
from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import entry_function, one_line, to_bytecode
from tmpatch.backends.signature import Signature
from tmpatch.errors import TmpatchError
from tmpatch.targets.backend import Call

_SERIALIZER, _MODEL = "tosa-translate", "tosa_reference_model"


def is_installed() -> bool:
    return all(map(_find, (_SERIALIZER, _MODEL)))


def load(module: ir.Module) -> Call:
    function = entry_function(module)
    function.attributes["sym_name"] = ir.StringAttr.get("main", module.context)
    signature = Signature(function)
    graph = _run(_SERIALIZER, "--serialize", given=to_bytecode(module))

    def call(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        arguments = {f"TosaInput_{i}": x for i, x in enumerate(signature.arguments(inputs))}
        results = {f"TosaOutput_{i}": dtype for i, (dtype, _) in enumerate(signature.results)}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.tosa").write_bytes(graph)
            for name, x in arguments.items():
                np.save(Path(folder, name), x.view("V2") if x.dtype == ml_dtypes.bfloat16 else x)
            flags = ["--tosa_file=model.tosa", "--tosa_level=NONE", "--flatbuffer_dir=.", "--output_dir=."]
            for kind, names in (("ifm", arguments), ("ofm", results)):
                files = [f"{name}.npy" for name in names]
                flags += [f"--{kind}_name={','.join(names)}", f"--{kind}_file={','.join(files)}"]
            _run(_MODEL, *flags, folder=folder)
            return [np.load(Path(folder, f"{name}.npy")).view(dtype) for name, dtype in results.items()]

    return call


def _find(tool: str) -> str | None:
    return shutil.which(tool, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


def _run(tool: str, *flags: str, given: bytes = b"", folder: str | None = None) -> bytes:
    done = subprocess.run([_find(tool) or tool, *flags], input=given, capture_output=True, cwd=folder)
    if done.returncode:
        raise TmpatchError(f"{tool} failed: {one_line(done.stderr.decode(errors='replace'))}")
    return done.stdout
