"""`--mlir-print-ir-*`: the IR before and after passes, on standard error."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch_mlir import ir

from tmpatch.errors import TmpatchError
from tmpatch.opt.passes import Step


class Dumps:
    """The flags that end in `-all` reach the passes inside stock's pipelines. The others name whole steps."""

    def __init__(self, args: argparse.Namespace, steps: Sequence[Step], printing: Mapping[str, Any]) -> None:
        self._args, self._printing = args, printing
        self._before, self._after = (
            {name.strip().lstrip("-") for names in lists for name in names.split(",")}
            for lists in (args.mlir_print_ir_before, args.mlir_print_ir_after)
        )
        names = [step.name for step in steps]
        if unknown := (self._before | self._after).difference(names):
            raise TmpatchError(
                f"cannot print the IR at '{min(unknown)}': the passes are {', '.join(names) or 'none'}"
            )
        # As in mlir-opt, the conditions alone mean every pass.
        is_conditional = args.mlir_print_ir_after_change or args.mlir_print_ir_after_failure
        self._after_all = args.mlir_print_ir_after_all or (is_conditional and not self._after)
        shared = {name: value for name, value in printing.items() if name != "use_local_scope"}
        for step in steps:
            if step.stock and (args.mlir_print_ir_before_all or self._after_all):
                step.stock.enable_ir_printing(
                    args.mlir_print_ir_before_all,
                    self._after_all,
                    print_after_change=args.mlir_print_ir_after_change,
                    print_after_failure=args.mlir_print_ir_after_failure,
                    **shared,
                )

    def prints_before(self, step: Step) -> bool:
        if self._args.mlir_print_ir_before_all:
            return not step.stock
        return step.name in self._before

    @contextmanager
    def around(self, step: Step, module: ir.Module) -> Iterator[None]:
        if self.prints_before(step):
            self.before(step, module)
        is_compared = self._args.mlir_print_ir_after_change and self._prints_after(step)
        old = str(module) if is_compared else None
        try:
            yield
        except Exception:
            self.after(step, module, failed=True)
            raise
        if old is None or old != str(module):
            self.after(step, module, failed=False)

    def before(self, step: Step, module: ir.Module) -> None:
        self._print(f"Before {step.name}", module)

    def after(self, step: Step, module: ir.Module, failed: bool) -> None:
        if self._prints_after(step) and (failed or not self._args.mlir_print_ir_after_failure):
            self._print(f"After {step.name}{' Failed' if failed else ''}", module)

    def _prints_after(self, step: Step) -> bool:
        return not step.stock if self._after_all else step.name in self._after

    def _print(self, title: str, module: ir.Module) -> None:
        text = module.operation.get_asm(**self._printing)
        print(f"// -----// IR Dump {title} //----- //\n{text}", file=sys.stderr, flush=True)
