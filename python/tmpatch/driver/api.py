"""Importing and rewriting, as users call them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torch_mlir import ir

from tmpatch.errors import ModelWarning, RewriteError, TmpatchError
from tmpatch.report import Lapse, Report
from tmpatch.rewrite.choices import Choices
from tmpatch.rewrite.driver import rewrite_module
from tmpatch.rewrite.registry import WHOLE_PACK, Plugin, all_rules, find_target
from tmpatch.rewrite.table import RuleTable
from tmpatch.targets.target import Target, as_names

if TYPE_CHECKING:
    import os

    import onnx

    from tmpatch.files import StrPath
    from tmpatch.importer import Constants

    Source = str | os.PathLike[str] | bytes | onnx.ModelProto

Rules = Iterable[Plugin]
Names = str | Iterable[str]

_INPUT_DIMS = "torch.onnx_meta.input_dims"


def import_onnx(
    source: Source,
    *,
    dims: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    rules: Rules = (),
    context: ir.Context | None = None,
    target: str | Target | None = None,
    keep: Names = (),
    expand: Names = (),
    constants: Constants | None = None,
    independent_dims: bool = False,
    guards: bool = True,
    data_dir: StrPath | None = None,
    strict: bool = False,
) -> ir.Module:
    """Import a model and apply the whole pack. The result is ready for stock's ONNX pipeline.

    `dims` pins named dims, `input_shapes` whole shapes, and `rules` come before the installed ones.
    Without a `target`, the result is right for both linalg and IREE. `keep` and `expand` name ops or nodes that
    must stay as they are, or must be rewritten.
    `constants` pins inputs to values. With `independent_dims`, dims of one name are not taken as equal. Without
    `guards`, nothing is checked at run time. `data_dir` holds the external data, if the model's folder does not.
    What only onnxruntime would accept gives a ModelWarning, or with `strict` an error.
    Raises RewriteError, with every blocked node, if the model would not lower or would give wrong numbers.
    """
    module, report = import_and_rewrite(
        source,
        dims=dims,
        input_shapes=input_shapes,
        rules=rules,
        context=context,
        target=target,
        keep=keep,
        expand=expand,
        constants=constants,
        independent_dims=independent_dims,
        guards=guards,
        data_dir=data_dir,
    )
    if strict:
        report.refuse_warnings()
    if report.blockers:
        raise RewriteError(report)
    for line in report.describe_warnings():
        warnings.warn(line, ModelWarning, stacklevel=2)
    return module


def apply(
    module: ir.Module | ir.Operation,
    passes: str | Iterable[str] | None = None,
    *,
    rules: Rules = (),
    strict: bool = True,
    target: str | Target | None = None,
    keep: Names = (),
    expand: Names = (),
    independent_dims: bool = False,
    guards: bool = True,
) -> Report:
    """Rewrite a module in place, with the passes named by their flags or with the whole pack.

    A blocked node is left as it was, and stock might miscompile it. So this raises RewriteError, after rewriting
    all that it can, unless `strict` is false. Warnings are only in the report.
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
    table = _table(passes, rules, target, keep, expand, guards)
    if independent_dims:
        _forget_dim_names(operation)
    report = rewrite_module(operation, table)
    if strict and report.blockers:
        raise RewriteError(report)
    return report


def make_pass(
    passes: str | Iterable[str] | None = None,
    *,
    rules: Rules = (),
    target: str | Target | None = None,
    keep: Names = (),
    expand: Names = (),
) -> Callable[[Any, Any], None]:
    """A pass for `PassManager.add`. It emits an error at each blocked node, and then fails."""
    table = _table(passes, rules, target, keep, expand)

    def tmpatch(operation: ir.Operation, this_pass: Any) -> None:
        try:
            blockers = rewrite_module(operation, table).blockers
        except TmpatchError as error:
            operation.location.emit_error(str(error))
            this_pass.signal_pass_failure()
            return
        for blocker in blockers:
            ir.Location.name(blocker.node.location, context=operation.context).emit_error(blocker.summary)
        if blockers:
            this_pass.signal_pass_failure()

    return tmpatch


def import_and_rewrite(
    source: Source,
    *,
    rules: Rules = (),
    target: str | Target | None = None,
    keep: Names = (),
    expand: Names = (),
    guards: bool = True,
    **options: Any,
) -> tuple[ir.Module, Report]:
    """As `import_onnx`, but blockers are reported and not raised."""
    return _import(source, _table(None, rules, target, keep, expand, guards), **options)


def import_typed(source: Source, *, rules: Rules = (), **options: Any) -> tuple[ir.Module, list[Lapse]]:
    """Import a model and infer its types, but rewrite nothing."""
    module, report = _import(source, _table((), rules), **options)
    return module, report.warnings


def _import(
    source: Source,
    table: RuleTable,
    independent_dims: bool = False,
    context: ir.Context | None = None,
    **options: Any,
) -> tuple[ir.Module, Report]:
    from tmpatch.importer.emit import emit_module
    from tmpatch.importer.reader import read_model

    model = read_model(source, **options)
    module = emit_module(model, context)
    if independent_dims:
        _forget_dim_names(module.operation)
    report = rewrite_module(module.operation, table, freshly_imported=True)
    report.warnings[:0] = model.warnings
    report.interface = model.interface
    return module, report


def _forget_dim_names(root: ir.Operation) -> None:
    """The rules learn from this mark alone that two inputs' dims are equal."""

    def forget(op: ir.Operation) -> ir.WalkResult:
        if op.name != "func.func":
            return ir.WalkResult.ADVANCE
        if _INPUT_DIMS in op.attributes:
            del op.attributes[_INPUT_DIMS]
        return ir.WalkResult.SKIP

    root.walk(forget, ir.WalkOrder.PRE_ORDER)


def _table(
    passes: str | Iterable[str] | None,
    extra: Rules,
    target: str | Target | None = None,
    keep: Names = (),
    expand: Names = (),
    guards: bool = True,
) -> RuleTable:
    plugins = [extra] if isinstance(extra, Plugin) else list(extra)
    rules, chosen = all_rules(plugins), find_target(target, plugins)
    if not guards:
        chosen = chosen.derive(chosen.name, options={"guards": False})
    names = [WHOLE_PACK] if passes is None else [passes] if isinstance(passes, str) else passes
    flags = frozenset(name.lstrip("-") for name in names)
    known = {WHOLE_PACK, *(rule.flag for rule in rules)}
    if flags - known:
        raise TmpatchError(f"there is no pass '{min(flags - known)}'; there are {', '.join(sorted(known))}")
    choices = Choices(as_names(keep), as_names(expand), chosen.native)
    return RuleTable(rules, None if WHOLE_PACK in flags else flags, chosen, choices)
