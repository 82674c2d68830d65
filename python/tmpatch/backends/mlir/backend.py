"""A back end that is a pipeline of stock's, and that runs on the JIT."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from tmpatch.backends.mlir.jit import compile_linalg
from tmpatch.backends.mlir.pipeline import all_ops, empty_module, one_line, opt_command, run_passes
from tmpatch.errors import TmpatchError
from tmpatch.locations import places
from tmpatch.targets.backend import Backend, Call, Complaint, Load, LoweringError

_LEFTOVER_OPERAND = re.compile(
    r"failed to legalize operation '(torch\.constant\.|torch\.prim\.List|torch_c\.)"
)


@dataclass(frozen=True, kw_only=True)
class MlirBackend(Backend):
    """Its `name` is that of the dialect that it lowers to."""

    from_torch: str
    to_linalg: str = ""
    """From the dialect back to linalg, which can be run."""
    validation: str = ""
    """The passes that check the dialect's specification."""

    def build(self, module: ir.Module) -> Load:
        self.lower(module)
        return functools.partial(self._load, module)

    def lower(self, module: ir.Module, parsed: PassManager | None = None) -> None:
        """`parsed` is `from_torch`, for a caller that has many modules."""
        try:
            run_passes(module, parsed or self.from_torch)
        except LoweringError as error:
            raise self._with_real_cause(error, module) from None

    def violations(self, module: ir.Module) -> list[Complaint]:
        if not self.validation:
            return []
        try:
            run_passes(empty_module(module.context), self.validation)
        except (ValueError, LoweringError) as error:
            raise TmpatchError(
                f"stock cannot validate with these options of {self.name}: {one_line(str(error))}"
            ) from None
        try:
            run_passes(module, self.validation)
        except LoweringError as error:
            # A constant is shared and hoisted, so its place is often lost. The op that uses it is named too.
            return [each for each in error.complaints if "const' op" not in each.message] or error.complaints
        return []

    def command(self, path: str) -> list[str]:
        return opt_command(path, f"{self.to_torch},{self.from_torch}")

    def _load(self, module: ir.Module, examples: Sequence[np.ndarray]) -> Call:
        if self.to_linalg:
            self._back_to_linalg(module)
        return compile_linalg(module, examples)

    def _back_to_linalg(self, module: ir.Module) -> None:
        """MLIR's passes succeed on an op that they cannot lower, and leave it."""
        run_passes(module, self.to_linalg)
        left = [op for op in all_ops(module) if op.name.startswith(f"{self.name}.")]
        if left:
            why = f"the model lowers, but cannot be run here: MLIR has no way back to linalg for this {left[0].name}"
            advice = "; pin its dynamic dims with --dim" if "dynamic" in left[0].name else ""
            raise LoweringError([Complaint(why + advice, places(left[0].location))])

    def _with_real_cause(self, error: LoweringError, module: ir.Module) -> LoweringError:
        """When an op has no lowering, stock names the first constant that it kept alive. Name the op instead."""
        if not _LEFTOVER_OPERAND.match(error.complaints[0].message):
            return error
        left = [op for op in all_ops(module) if op.name.startswith("torch.aten.")]
        # An op that only computes a size is left because of the op that uses it.
        left = [op for op in left if any("tensor" in str(result.type) for result in op.results)] or left
        complaints = [
            Complaint(f"no lowering to {self.name} for this form of {op.name}", places(op.location))
            for op in left
        ]
        return LoweringError(complaints) if complaints else error
