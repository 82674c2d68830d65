"""The first stages: read a model or MLIR, and apply the rules. Blockers are reported, not raised."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import entry_function, find_ops, stock_context
from tmpatch.driver.choices import split_choices
from tmpatch.driver.nodes import list_nodes
from tmpatch.driver.options import Names, Options
from tmpatch.errors import TmpatchError
from tmpatch.graph.node import describe_location
from tmpatch.importer import Source, is_mlir, parse_mlir
from tmpatch.report import NodeInfo, Report
from tmpatch.rewrite.choices import Choices, Identity
from tmpatch.rewrite.driver import rewrite_module
from tmpatch.rewrite.registry import WHOLE_PACK, all_rules, chosen_patterns, find_target, pass_summaries
from tmpatch.rewrite.table import RuleTable
from tmpatch.targets.target import as_names

if TYPE_CHECKING:
    from tmpatch.importer.graph import Model

_INPUT_DIMS = "torch.onnx_meta.input_dims"


@dataclass
class Imported:
    """A source after the rules."""

    module: ir.Module
    nodes: list[NodeInfo]
    """As they were before the rules."""
    report: Report = field(default_factory=Report)
    model: Model | None = None
    """None if the source is MLIR."""


def import_source(source: Source, options: Options) -> Imported:
    """A model or a file of MLIR, in a context that is safe to fork."""
    context = stock_context(casts=True)
    if is_mlir(source):
        model, module = None, read_mlir(source, options, context)
    else:
        model, module = _read_onnx(source, options, context)
    nodes = list_nodes(module)
    return Imported(module, nodes, rewrite(module.operation, options, model=model), model)


def import_and_rewrite(
    source: Source, options: Options, context: ir.Context | None = None, passes: Names | None = None
) -> tuple[ir.Module, Report]:
    """With `passes=()`, types are inferred and nothing is rewritten."""
    model, module = _read_onnx(source, options, context)
    return module, rewrite(module.operation, options, passes, model)


def read_mlir(source: Source, options: Options, context: ir.Context) -> ir.Module:
    if options.reading:
        raise TmpatchError(
            "--constant, --data-dir, --dim, --input-shape and --quantized-io apply to ONNX models, not to MLIR"
        )
    module = parse_mlir(source, context)
    entry_function(module)
    return module


def rewrite(
    root: ir.Operation, options: Options, passes: Names | None = None, model: Model | None = None
) -> Report:
    """Apply the `passes`, or the whole pack, in place. `model` is what the module was just emitted from."""
    table = rule_table(split_choices(options, _node_names(root)), passes)
    if options.independent_dims:
        _forget_dim_names(root)
    report = rewrite_module(root, table, freshly_imported=model is not None)
    if model:
        report.warnings[:0] = model.warnings
        report.interface, report.quantization = model.interface, model.quantization
    if options.strict:
        report.refuse_warnings()
    return report


def rule_table(options: Options, passes: Names | None = None) -> RuleTable:
    rules, target = all_rules(options.rules), find_target(options.served, options.rules)
    flags = frozenset(name.lstrip("-") for name in as_names(WHOLE_PACK if passes is None else passes))
    known = {WHOLE_PACK, *pass_summaries(options.rules), *(each.flag for each in target.patterns)}
    if flags - known:
        raise TmpatchError(f"there is no pass '{min(flags - known)}'; there are {', '.join(sorted(known))}")
    choices = _choices(options)
    patterns = chosen_patterns(target, flags, options.rules)
    return RuleTable(rules, None if WHOLE_PACK in flags else flags, target, choices, patterns, options.guards)


def warm_up(options: Options) -> None:
    """Load before a fork what every child would otherwise load again."""
    import onnx.defs

    onnx.defs.has("Add")
    find_target(options.served, options.rules).backend.warm_up()
    for dialect in ("builtin", "func", "torch"):
        importlib.import_module(f"torch_mlir.dialects.{dialect}")
    if options.stock:
        importlib.import_module("torch_mlir.extras.onnx_importer")
    else:
        importlib.import_module("tmpatch.importer.emit")
        all_rules()


def _read_onnx(source: Source, options: Options, context: ir.Context | None) -> tuple[Model, ir.Module]:
    # Rewriting MLIR need not wait for the importer to load.
    from tmpatch.importer.emit import emit_module
    from tmpatch.importer.reader import read_model

    def keeps_call(call: Identity) -> bool:
        return _choices(split_choices(options, iter(call[:1]))).keeps_call(call)

    model = read_model(source, keeps_call=keeps_call, **options.reading)
    return model, emit_module(model, context)


def _choices(options: Options) -> Choices:
    native = find_target(options.served, options.rules).native
    return Choices(as_names(options.keep), as_names(options.expand), native)


def _node_names(root: ir.Operation) -> Iterator[str]:
    for op in find_ops(root, "torch.operator"):
        yield describe_location(op)[0]


def _forget_dim_names(root: ir.Operation) -> None:
    """The rules learn from this mark alone that two inputs' dims are equal."""

    def forget(op: ir.Operation) -> ir.WalkResult:
        if op.name != "func.func":
            return ir.WalkResult.ADVANCE
        if _INPUT_DIMS in op.attributes:
            del op.attributes[_INPUT_DIMS]
        return ir.WalkResult.SKIP

    root.walk(forget, ir.WalkOrder.PRE_ORDER)
