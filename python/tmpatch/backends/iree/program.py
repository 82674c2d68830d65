"""Compile a module with IREE as `tmpatch compile` does, and call its functions on the CPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch_mlir import ir

from tmpatch.backends.iree.compiler import compile_to_bytes as compile_iree
from tmpatch.backends.iree.flags import ATTEMPTS, command_flags
from tmpatch.backends.iree.runtime import Program
from tmpatch.backends.iree.tools import has_iree, require_iree
from tmpatch.backends.mlir.pipeline import entry_function, public_functions
from tmpatch.backends.signature import Signature

__all__ = ["CPU_FLAGS", "IreeProgram", "compile_iree", "has_iree", "require_iree"]

CPU_FLAGS = command_flags(ATTEMPTS[-1])
"""For a command line that a person runs: the flags that are right without our checks."""


class IreeProgram:
    """The public functions of a module, compiled and loaded once, to be called at any input shapes.

    IREE lowers ONNX and aten ops with a torch-mlir of its own, which differs from the installed one.
    """

    def __init__(self, module: ir.Module, threads: int | None = None) -> None:
        self._entry = _name(entry_function(module))
        self._signatures = {_name(function): Signature(function) for function in public_functions(module)}
        self._program = Program(compile_iree(module), threads)
        self._program.start()

    def call(self, inputs: Sequence[np.ndarray], function: str | None = None) -> list[np.ndarray]:
        """Call the function of this name, or the first."""
        name = function or self._entry
        signature = self._signatures[name]
        return self._program.call(
            name, signature.arguments(inputs), [dtype for dtype, _ in signature.results]
        )


def _name(function: ir.OpView) -> str:
    return str(function.attributes["sym_name"].value)
