"""IREE as a back end: its compiler takes the ONNX ops, and its runtime calls the result on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir

from tmpatch.backends.iree.compiler import compile_to_bytes
from tmpatch.backends.iree.flags import ATTEMPTS, command_flags
from tmpatch.backends.iree.runtime import Program
from tmpatch.backends.iree.tools import require_iree
from tmpatch.backends.mlir.pipeline import entry_function
from tmpatch.backends.signature import Signature
from tmpatch.targets.backend import Backend, Call, Load


@dataclass(frozen=True, kw_only=True)
class IreeBackend(Backend):
    """IREE lowers ONNX and aten ops with a torch-mlir of its own. `to_torch` serves only `--to torch`."""

    name: str = "iree"

    reads_onnx_ops = True
    slowness = 10  # It goes all the way to machine code.
    packages = ("iree-base-compiler", "iree-base-runtime")

    def require_tools(self) -> None:
        require_iree()

    def build(self, module: ir.Module) -> Load:
        compiled = compile_to_bytes(module)
        return lambda examples: caller(Program(compiled), entry_function(module))

    def command(self, path: str) -> list[str]:
        """With the flags that are right without our checks."""
        return ["iree-compile", path, *command_flags(ATTEMPTS[-1]), "-o", "model.vmfb"]


def caller(program: Program, function: ir.OpView) -> Call:
    """Calls one of the functions that the program was compiled from."""
    name, signature = function.attributes["sym_name"].value, Signature(function)

    def call(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return program.call(name, signature.arguments(inputs), [dtype for dtype, _ in signature.results])

    return call
