"""Runs TOSA by Arm's serializer and reference model. Being programs, they may be in another environment."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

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
                np.save(Path(folder, name), x)
            description: dict[str, object] = {"tosa_file": "model.tosa"}
            for kind, names in (("ifm", arguments), ("ofm", results)):
                description |= {f"{kind}_name": list(names), f"{kind}_file": [f"{n}.npy" for n in names]}
            Path(folder, "run.json").write_text(json.dumps(description))
            _run(_MODEL, "--test_desc=run.json", "--tosa_level=NONE", folder=folder)
            return [np.load(Path(folder, f"{name}.npy")).view(dtype) for name, dtype in results.items()]

    return call


def _find(tool: str) -> str | None:
    return shutil.which(tool, path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


def _run(tool: str, *flags: str, given: bytes = b"", folder: str | None = None) -> bytes:
    # On an error the reference model attaches a debugger to itself, if it finds one.
    command, environment = [_find(tool) or tool, *flags], os.environ | {"PATH": ""}
    done = subprocess.run(command, input=given, capture_output=True, cwd=folder, env=environment)
    if done.returncode:
        raise TmpatchError(f"{tool} failed: {one_line(done.stderr.decode(errors='replace'))}")
    return done.stdout
