"""Importing and rewriting, as users call them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from torch_mlir import ir

from tmpatch.driver.options import IMPORTING, REWRITING, Names, Options, gather
from tmpatch.driver.rewrite import import_and_rewrite, rewrite, rule_table
from tmpatch.errors import ModelWarning, RewriteError, TmpatchError
from tmpatch.importer import Source
from tmpatch.report import Report


def import_onnx(
    source: Source, *, context: ir.Context | None = None, options: Options | None = None, **keywords: Any
) -> ir.Module:
    """Import a model and apply the whole pack. The result is ready for stock's ONNX pipeline.

    The keywords are fields of `Options`. What only onnxruntime would accept gives a ModelWarning.
    Raises RewriteError, with every blocked node, if the model would not lower or would give wrong numbers.
    """
    module, report = import_and_rewrite(source, gather(options, keywords, IMPORTING), context)
    if report.blockers:
        raise RewriteError(report)
    for line in report.describe_warnings():
        warnings.warn(line, ModelWarning, stacklevel=2)
    return module


def apply(
    module: ir.Module | ir.Operation,
    passes: Names | None = None,
    *,
    options: Options | None = None,
    **keywords: Any,
) -> Report:
    """Rewrite a module in place, with the passes named by their flags or with the whole pack.

    A blocked node is left as it was, and stock might miscompile it. So this raises RewriteError, after rewriting
    all that it can. Warnings are only in the report.
    """
    operation = getattr(module, "operation", None)
    if type(operation).__module__.startswith("iree."):
        raise TmpatchError(
            "apply needs a module of torch_mlir's bindings, but this one is of IREE's. Copy it over with "
            "torch_mlir.ir.Module.parse(module.operation.get_asm(), context), and back in the same way; "
            "or give the .onnx file to import_onnx or compile"
        )
    if not isinstance(operation, ir.Operation):
        raise TmpatchError(
            f"apply needs a torch_mlir.ir.Module, not {type(module).__name__}; see import_onnx"
        )
    report = rewrite(operation, gather(options, keywords, REWRITING), passes)
    if report.blockers:
        raise RewriteError(report)
    return report


def make_pass(
    passes: Names | None = None, *, options: Options | None = None, **keywords: Any
) -> Callable[[Any, Any], None]:
    """A pass for `PassManager.add`. It emits an error at each blocked node, and then fails."""
    chosen = gather(options, keywords, REWRITING)
    flags = passes if passes is None or isinstance(passes, str) else list(passes)
    rule_table(chosen, flags)  # An unknown pass or target is an error now, and not when the pass runs.

    def tmpatch(operation: ir.Operation, this_pass: Any) -> None:
        try:
            blockers = rewrite(operation, chosen, flags).blockers
        except TmpatchError as error:
            operation.location.emit_error(str(error))
            this_pass.signal_pass_failure()
            return
        for blocker in blockers:
            ir.Location.name(blocker.node.location, context=operation.context).emit_error(blocker.summary)
        if blockers:
            this_pass.signal_pass_failure()

    return tmpatch
