"""Says what became of each node of a model, and finds those that stop it. It runs in a child process."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from tmpatch.backends.mlir import pipeline
from tmpatch.diagnose.findings import (
    CheckResult,
    Kind,
    Obstacle,
    group_assumptions,
    group_obstacles,
    tally_ops,
)
from tmpatch.diagnose.search import Culprit, Search, cause_of
from tmpatch.diagnose.stock_models import StockImported, import_with_stock, lost_ranks, typed_for_stock
from tmpatch.driver.goal import Goal
from tmpatch.driver.lower import StageFailure, try_lowering
from tmpatch.driver.nodes import origin, spell_types
from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import Imported, import_source
from tmpatch.driver.supervise import Progress, label
from tmpatch.importer import Source
from tmpatch.report import NodeInfo
from tmpatch.targets.backend import Complaint
from tmpatch.testing.trial import Outcome, outcome_of

_LOST_RANK = "ONNX infers no rank for the result, and stock's importer then writes wrong types from here on"
_DECLINED = "failed to legalize operation 'torch.operator'"
_KINDS: dict[str, Kind] = {"crashed": "crash", "hung": "hang"}


def examine(
    source: Source, options: Options, goal: Goal, progress: Progress, *, around_kept: bool = False
) -> CheckResult:
    """Lower the model, or else find everything that stops that.

    A kept node ends at the torch dialect. Beyond, it is an obstacle, unless we go `around_kept` nodes.
    """
    progress("importing")
    name, timeout = label(source), options.timeout
    imported = import_with_stock(source, options) if options.stock else import_source(source, options)
    if goal.stop == "patched" or _obstacles(imported, goal, around_kept):
        return explain(name, imported, goal, timeout, progress, around_kept=around_kept)
    skips = bool(_stranded(imported, goal))
    try:
        violations = try_lowering(
            imported.module, replace(goal, stop="torch") if skips else goal, timeout, progress
        )
    except StageFailure as failure:
        return explain(name, imported, goal, timeout, progress, failure, around_kept=around_kept)
    if skips:  # The whole model has gone to the torch dialect. The search takes all other nodes to the goal.
        return explain(name, imported, goal, timeout, progress, around_kept=around_kept)
    return summarize(name, imported, goal, violations)


def summarize(name: str, imported: Imported, goal: Goal, violations: Sequence[Complaint] = ()) -> CheckResult:
    """What the rules did, what is known to stop the model before stock has seen it, and the `violations` after."""
    known = _by_location(imported)
    found = [_violation(complaint, known) for complaint in violations]
    return _result(name, imported, goal, _obstacles(imported, goal, around_kept=False) + found)


def explain(
    name: str,
    imported: Imported,
    goal: Goal,
    timeout: float | None,
    progress: Progress,
    failure: StageFailure | None = None,
    *,
    around_kept: bool = False,
) -> CheckResult:
    """As `summarize`, with a search for the nodes that stock stops on. If it finds none, the `failure` stands."""
    obstacles, known = _obstacles(imported, goal, around_kept), _by_location(imported)
    if goal.stop == "patched":
        return _result(name, imported, goal, obstacles)
    blocked = {obstacle.node.location for obstacle in obstacles if obstacle.node}
    # Wrong types make every node after them fail, which would bury the real blockers.
    proto = imported.proto if isinstance(imported, StockImported) else None
    lost = lost_ranks(proto) if proto else []
    retyped = typed_for_stock(proto) if proto and lost else None
    search = Search(goal.shortened(False), timeout, progress)
    culprits, untried = search.run(retyped or imported.module, blocked, _stranded(imported, goal))
    obstacles += [obstacle for culprit in culprits for obstacle in _obstacles_of(culprit, known)]
    if retyped and search.fails_without(imported.module, {culprit.unit.origin for culprit in culprits}):
        obstacles += [Obstacle(known[at], "failure", "import", _LOST_RANK) for at in lost if at in known]
    if failure and not obstacles:
        obstacles = [_obstacle(None, outcome_of(failure.ending))]
    return _result(name, imported, goal, obstacles, untried)


def _result(
    name: str, imported: Imported, goal: Goal, obstacles: Sequence[Obstacle], untried: Collection[str] = ()
) -> CheckResult:
    report, stock = imported.report, isinstance(imported, StockImported)
    is_dynamic = any(
        "?" in str(f.attributes["function_type"].value.inputs) for f in pipeline.functions(imported.module)
    )
    return CheckResult(
        name,
        goal.name,
        stock,
        not obstacles,
        tally_ops(imported.nodes, report, obstacles, set(untried), _kept(imported)),
        group_obstacles(obstacles, goal=goal, stock=stock, is_dynamic=is_dynamic),
        goal.target.name,
        group_assumptions(report),
        report.describe_warnings(),
        tuple(report.quantization),
    )


def _obstacles(imported: Imported, goal: Goal, around_kept: bool) -> list[Obstacle]:
    """Those that are known without lowering."""
    found = [Obstacle(b.node, b.kind, "rewrite", b.message, b.rule) for b in imported.report.blockers]
    if isinstance(imported, StockImported) and imported.error:
        found.append(Obstacle(None, "failure", "import", imported.error))
    if not around_kept and (stranded := _stranded(imported, goal)):
        cause, known = pipeline.kept_cause(goal.backend), _by_location(imported)
        found += [Obstacle(node, "kept", goal.stage, cause) for at, node in known.items() if at in stranded]
    return found


def _kept(imported: Imported) -> set[str]:
    return {origin(op.location) for op in pipeline.kept_ops(imported.module)}


def _stranded(imported: Imported, goal: Goal) -> set[str]:
    """The kept nodes, if they cannot go as far as the goal."""
    return set() if goal.stop or goal.backend.takes_kept_nodes else _kept(imported)


def _by_location(imported: Imported) -> dict[str, NodeInfo]:
    """The report's nodes come last, since they have types."""
    report = imported.report
    nodes = [*imported.nodes, *(rewrite.node for rewrite in report.rewrites), *report.kept]
    return {node.location: node for node in nodes}


def _violation(complaint: Complaint, known: dict[str, NodeInfo]) -> Obstacle:
    node = next((known[place] for place in complaint.places if place in known), None)
    return Obstacle(node, "violation", "validate", complaint.message)


def _obstacles_of(culprit: Culprit, known: dict[str, NodeInfo]) -> list[Obstacle]:
    """Blame the nodes in a body if stock names them, else the top-level node."""
    unit, outcome = culprit.unit, culprit.outcome
    inner = [
        _obstacle(known[place], replace(outcome, complaints=[complaint]))
        for complaint in outcome.complaints
        for place in complaint.places
        if place != unit.origin and place in unit.origins and place in known
    ]
    node = known.get(unit.origin) or NodeInfo(unit.origin, unit.ops[-1].name, "", 0, unit.origin, ())
    return inner or [
        _obstacle(replace(node, input_types=node.input_types or spell_types(unit.inputs)), outcome)
    ]


def _obstacle(node: NodeInfo | None, outcome: Outcome) -> Obstacle:
    cause = cause_of(outcome) if outcome.complaints else outcome.detail
    if cause.startswith(_DECLINED):
        cause = f"stock's converter declines this opset, attribute or type ({_DECLINED})"
    return Obstacle(node, _KINDS.get(outcome.status, "failure"), outcome.stage, cause)
