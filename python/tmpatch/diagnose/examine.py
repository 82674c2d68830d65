"""The work behind `check` and `lower`. It runs in a child process."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from torch_mlir import ir

from tmpatch import importer
from tmpatch.backends.mlir import pipeline
from tmpatch.diagnose.findings import (
    CheckResult,
    Kind,
    Obstacle,
    group_assumptions,
    group_obstacles,
    tally_ops,
)
from tmpatch.diagnose.nodes import list_nodes, origin, spell_types
from tmpatch.driver.api import apply
from tmpatch.driver.options import TMPATCH, Front
from tmpatch.driver.supervise import Progress, is_mlir, label
from tmpatch.errors import TmpatchError, describe_exception
from tmpatch.processes.isolate import Note, isolated
from tmpatch.report import NodeInfo, Report

if TYPE_CHECKING:
    from tmpatch.diagnose.search import Culprit
    from tmpatch.driver.goal import Goal
    from tmpatch.importer import Source
    from tmpatch.testing.trial import Outcome

_LOST_RANK = "ONNX infers no rank for the result, and stock's importer then writes wrong types from here on"
_DECLINED = "failed to legalize operation 'torch.operator'"
_KINDS: dict[str, Kind] = {"crashed": "crash", "hung": "hang"}


@dataclass
class _Imported:
    module: ir.Module
    nodes: list[NodeInfo]
    report: Report = dataclasses.field(default_factory=Report)
    obstacles: list[Obstacle] = dataclasses.field(default_factory=list)
    lost_ranks: Callable[[], list[str]] = list
    """The nodes at which stock's importer begins to write wrong types."""
    retyped: Callable[[], ir.Module | None] = lambda: None
    """The same nodes with the right types."""

    def by_location(self) -> dict[str, NodeInfo]:
        """The report's nodes come last, since they have types."""
        nodes = [*self.nodes, *(rewrite.node for rewrite in self.report.rewrites), *self.report.kept]
        return {node.location: node for node in nodes}


def examine(
    source: Source,
    front: Front,
    goal: Goal,
    timeout: float | None,
    progress: Progress,
    emit: Callable[[ir.Module], None] = lambda module: None,
    *,
    around_kept: bool = False,
    validates: bool = False,
) -> CheckResult:
    """Lower the model and give it to `emit`, or else find everything that stops that.

    A kept node ends at the torch dialect. Beyond, it is an obstacle, unless we go `around_kept` nodes.
    If it `validates`, so is what breaks the specification of the goal's dialect.
    """
    progress("importing")
    imported = _import_mlir(source, front) if is_mlir(source) else _import_onnx(source, front)
    report, untried = imported.report, set[str]()
    obstacles = imported.obstacles + [
        Obstacle(b.node, b.kind, "rewrite", b.message, b.rule) for b in report.blockers
    ]
    kept = {origin(op.location) for op in pipeline.kept_ops(imported.module)}
    passes_kept = goal.stop or goal.route.is_partial
    if not passes_kept and not around_kept:
        cause, known = pipeline.kept_cause(goal.route), imported.by_location()
        obstacles += [Obstacle(node, "kept", goal.stage, cause) for at, node in known.items() if at in kept]
    if goal.stop != "patched":
        obstacles, untried = _lower(
            imported, obstacles, set() if passes_kept else kept, goal, timeout, progress, emit, validates
        )
    elif not obstacles:
        progress("writing")
        emit(imported.module)
    ops = tally_ops(imported.nodes, report, obstacles, untried, kept)
    is_dynamic = any(
        "?" in str(f.attributes["function_type"].value.inputs) for f in pipeline.functions(imported.module)
    )
    findings = group_obstacles(obstacles, goal=goal, stock=front.stock, is_dynamic=is_dynamic)
    assumed = group_assumptions(report)
    return CheckResult(
        label(source),
        goal.name,
        front.stock,
        not obstacles,
        ops,
        findings,
        goal.target.name,
        assumed,
        report.describe_warnings(),
    )


def _lower(
    imported: _Imported,
    obstacles: list[Obstacle],
    skipped: set[str],
    goal: Goal,
    timeout: float | None,
    progress: Progress,
    emit: Callable[[ir.Module], None],
    validates: bool,
) -> tuple[list[Obstacle], set[str]]:
    """With `skipped` nodes, the whole model goes to the torch dialect, and all the others to the goal."""
    from tmpatch.diagnose.search import Search
    from tmpatch.testing.trial import outcome_of, reach

    def lower_whole(goal: Goal, note: Note) -> list[pipeline.Complaint]:
        module = pipeline.hand_over(imported.module, pipeline.stock_context(casts=True))
        reach(dataclasses.replace(goal, stop="torch") if skipped else goal, module, note)
        note("writing")
        emit(module)
        return _violations(module, goal) if validates and not skipped and not goal.stop else []

    search, whole = Search(goal.shortened(False), timeout, progress), []
    if not obstacles:
        size = sum(
            len(block.operations) for f in pipeline.functions(imported.module) for block in f.regions[0]
        )
        # A few of stock's converters lean on the passes that the short pipeline leaves out.
        for each in dict.fromkeys([goal, search.goal]):
            ending = isolated(partial(lower_whole, each), timeout=search.seconds_for(size), on_note=progress)
            if "writing" in ending.notes:
                break
        if ending.how != "returned" and "writing" not in ending.notes:
            whole = [_obstacle(None, outcome_of(ending))]  # type: ignore[arg-type]
        else:
            violations = ending.result("writing the output")
            if not skipped:
                known = imported.by_location()
                return [_violation(complaint, known) for complaint in violations], set()
    blocked = {obstacle.node.location for obstacle in obstacles if obstacle.node}
    known = imported.by_location()
    # Wrong types make every node after them fail, which would bury the real blockers.
    lost = imported.lost_ranks()
    retyped = imported.retyped() if lost else None
    culprits, untried = search.run(retyped or imported.module, blocked, skipped)
    obstacles = obstacles + [obstacle for culprit in culprits for obstacle in _obstacles_of(culprit, known)]
    if retyped and search.fails_without(imported.module, {culprit.unit.origin for culprit in culprits}):
        obstacles += [
            Obstacle(known[name], "failure", "import", _LOST_RANK) for name in lost if name in known
        ]
    return obstacles or whole, untried


def _violations(module: ir.Module, goal: Goal) -> list[pipeline.Complaint]:
    if not goal.route.validation:
        return []
    try:
        pipeline.run_passes(pipeline.empty_module(module.context), goal.route.validation)
    except (ValueError, pipeline.LoweringError) as error:
        raise TmpatchError(
            f"stock cannot validate with the options of {goal.name}: {pipeline.one_line(str(error))}"
        ) from None
    try:
        pipeline.run_passes(module, goal.route.validation)
    except pipeline.LoweringError as error:
        # A constant is shared and hoisted, so its place is often lost. The op that uses it is named too.
        return [each for each in error.complaints if "const' op" not in each.message] or error.complaints
    return []


def _violation(complaint: pipeline.Complaint, known: dict[str, NodeInfo]) -> Obstacle:
    node = next((known[place] for place in complaint.places if place in known), None)
    return Obstacle(node, "violation", "validate", complaint.message)


def _obstacles_of(culprit: Culprit, known: dict[str, NodeInfo]) -> list[Obstacle]:
    """Blame the nodes in a body if stock names them, else the top-level node."""
    unit, outcome = culprit.unit, culprit.outcome
    inner = [
        _obstacle(known[place], dataclasses.replace(outcome, complaints=[complaint]))
        for complaint in outcome.complaints
        for place in complaint.places
        if place != unit.origin and place in unit.origins and place in known
    ]
    node = known.get(unit.origin) or NodeInfo(unit.origin, unit.ops[-1].name, "", 0, unit.origin, ())
    return inner or [
        _obstacle(
            dataclasses.replace(node, input_types=node.input_types or spell_types(unit.inputs)), outcome
        )
    ]


def _obstacle(node: NodeInfo | None, outcome: Outcome) -> Obstacle:
    from tmpatch.diagnose.search import cause_of

    cause = cause_of(outcome) if outcome.complaints else outcome.detail
    if cause.startswith(_DECLINED):
        cause = f"stock's converter declines this opset, attribute or type ({_DECLINED})"
    return Obstacle(node, _KINDS.get(outcome.status, "failure"), outcome.stage, cause)


def _import_mlir(source: Source, front: Front) -> _Imported:
    if front.reading:
        raise TmpatchError(
            "--constant, --data-dir, --dim and --input-shape apply to ONNX models, not to MLIR"
        )
    module = importer.parse_mlir(source, front.new_context())
    pipeline.entry_function(module)
    nodes = list_nodes(module)
    if front.stock:
        return _Imported(module, nodes)
    report = apply(module, strict=False, **front.rewrite_options(lambda: module))
    if front.strict:
        report.refuse_warnings()
    return _Imported(module, nodes, report)


def _import_onnx(source: Source, front: Front) -> _Imported:
    context = TMPATCH.new_context()
    module = importer.import_graph(source, context=context, **front.reading)
    nodes = list_nodes(module)
    if not front.stock:
        module, report = front.import_and_rewrite(source, context)
        return _Imported(module, nodes, report)
    from tmpatch.diagnose.stock_models import lost_ranks, model_for_stock, typed_for_stock, with_domains

    model = model_for_stock(source, front)
    try:
        imported = pipeline.stock_import(model)
    except Exception as error:  # Stock's importer raises many kinds.
        # Our own import still shows what would block the model next.
        obstacle = Obstacle(None, "failure", "import", describe_exception(error))
        return _Imported(typed_for_stock(model, context) or module, nodes, obstacles=[obstacle])
    return _Imported(
        imported,
        with_domains(list_nodes(imported), model),
        lost_ranks=lambda: lost_ranks(model),
        retyped=lambda: typed_for_stock(model, context),
    )
