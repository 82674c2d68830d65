"""What `check` and `lower` report: the ops that a model needs, and its blockers in groups."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from tmpatch.backends.mlir.backend import MlirBackend
from tmpatch.report import NodeInfo, Quantization, Report
from tmpatch.rewrite.table import MACHINE_LAYOUTS, SAVE_EXTENDED

if TYPE_CHECKING:
    from tmpatch.driver.goal import Goal

Kind = Literal[
    "unsupported", "invalid", "rule-error", "kept", "failure", "crash", "hang", "violation", "wrong"
]
Fate = Literal["stock", "rewritten", "kept", "blocked", "unchecked"]


@dataclass(frozen=True)
class Finding:
    """Nodes of one op that are blocked for one cause. With no `nodes`, it concerns the whole model."""

    kind: Kind
    """The first four are tmpatch's refusals; the next three happened in stock; a `violation` breaks the dialect's
    specification; what is `wrong` failed the check at the end of `compile`."""
    stage: str
    op: str
    domain: str
    opset: int
    count: int
    nodes: tuple[str, ...]
    input_types: tuple[tuple[str, ...], ...]
    """Each distinct list of input types among the nodes."""
    cause: str
    advice: str


@dataclass(frozen=True)
class OpUse:
    """Nodes of one op that share a fate. `unchecked` ones have no types, because of a blocker upstream."""

    op: str
    domain: str
    opset: int
    count: int
    verdict: Fate
    rules: tuple[str, ...]
    reasons: tuple[str, ...]
    """For each rule, what stock does with such nodes."""


@dataclass(frozen=True)
class Assumed:
    """Something that must hold for these nodes to be right, and that the back end cannot check when it runs."""

    op: str
    """Empty, like `nodes`, where it is about the model's inputs."""
    nodes: tuple[str, ...]
    statement: str


@dataclass(frozen=True)
class CheckResult:
    """`ok` means that all but the kept nodes really lowered to `to`. `verify` judges the numbers."""

    model: str
    to: str
    stock: bool
    ok: bool
    ops: tuple[OpUse, ...]
    findings: tuple[Finding, ...]
    target: str = ""
    """The target that the rules served."""
    assumptions: tuple[Assumed, ...] = ()
    warnings: tuple[str, ...] = ()
    """Where the model breaks the specification, and was read as onnxruntime reads it."""
    quantization: tuple[Quantization, ...] = ()
    """What `quantized_io` has left to the caller."""


@dataclass(frozen=True)
class Obstacle:
    """One node's part in a finding."""

    node: NodeInfo | None
    kind: Kind
    stage: str
    cause: str
    rule: str | None = None


def group_obstacles(
    obstacles: Iterable[Obstacle], *, goal: Goal, stock: bool, is_dynamic: bool = True
) -> tuple[Finding, ...]:
    groups = defaultdict(list)
    for obstacle in obstacles:
        op = (obstacle.node.op, obstacle.node.domain, obstacle.node.opset) if obstacle.node else ("", "", 0)
        groups[op, obstacle.kind, obstacle.stage, obstacle.cause].append(obstacle)
    findings = []
    for (op, kind, stage, cause), group in groups.items():
        nodes = list({obstacle.node.location: obstacle.node for obstacle in group if obstacle.node}.values())
        names = tuple(node.name or node.location for node in nodes)
        types = tuple(dict.fromkeys(node.input_types for node in nodes))
        findings.append(
            Finding(
                kind, stage, *op, len(nodes), names, types, cause, _advice(group[0], goal, stock, is_dynamic)
            )
        )
    return tuple(findings)


def group_assumptions(report: Report) -> tuple[Assumed, ...]:
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for each in report.assumptions:
        groups[each.node.op if each.node else "", each.message] += (
            [each.node.name or each.node.location] if each.node else []
        )
    return tuple(Assumed(op, tuple(nodes), statement) for (op, statement), nodes in groups.items())


def tally_ops(
    nodes: Sequence[NodeInfo],
    report: Report,
    obstacles: Iterable[Obstacle],
    untried: set[str],
    kept: set[str],
) -> tuple[OpUse, ...]:
    blocked = {obstacle.node.location for obstacle in obstacles if obstacle.node}
    reasons: dict[str, dict[str, str]] = defaultdict(dict)
    for rewrite in report.rewrites:
        reasons[rewrite.node.location][rewrite.rule] = rewrite.reason

    def verdict(location: str) -> Fate:
        if location in blocked:
            return "blocked"
        if location in kept:
            return "kept"
        return "rewritten" if reasons[location] else "unchecked" if location in untried else "stock"

    counts = Counter(
        (node.domain, node.op, node.opset, verdict(node.location), tuple(reasons[node.location].items()))
        for node in nodes
    )
    return tuple(
        OpUse(op, domain, opset, count, fate, tuple(r for r, _ in rules), tuple(why for _, why in rules))
        for (domain, op, opset, fate, rules), count in sorted(counts.items())
    )


def _advice(obstacle: Obstacle, goal: Goal, stock: bool, is_dynamic: bool) -> str:
    """`is_dynamic` says whether the model's inputs have any dim to pin."""
    own_rule = "give tmpatch a rule for it with --load-rules"
    pin = ["pin dynamic dims with --dim"] * is_dynamic
    is_narrower = isinstance(goal.backend, MlirBackend) and bool(goal.backend.to_linalg)
    wider = [f"try --to linalg, which covers more than {goal.backend.name}"] * is_narrower
    if obstacle.kind == "invalid":
        return "Fix the model, or the exporter that wrote it."
    if obstacle.kind == "rule-error":
        return (
            f"This is a bug in the rule {obstacle.rule}; `tmpatch reduce` makes a small case for its author."
        )
    if obstacle.node and obstacle.node.domain in MACHINE_LAYOUTS:
        return _either(SAVE_EXTENDED)
    if obstacle.kind == "unsupported" and not goal.backend.has_floats:
        return _either("quantise the whole model to 8 bits", "cut it before this node", "keep the node")
    if obstacle.kind == "unsupported":
        is_the_targets = goal.backend.name in obstacle.cause.lower() or "the target" in obstacle.cause
        return _either("export the model without this form of the op", *wider * is_the_targets, own_rule)
    if obstacle.kind == "kept":
        stop = shlex.join(replace(goal, stop="torch").flags)
        return f"Stop where your back end takes over, with `tmpatch lower {stop}`, or do not keep it."
    if stock:
        return "Check again without --stock: tmpatch may rewrite it."
    if obstacle.kind == "violation":
        name = goal.target.name.partition(":")[0]
        return _either(
            *pin * ("inferable dimension" in obstacle.cause),
            "export the model with types and shapes that your device has",
            f"name its profiles and extensions, as in --to {name}:profiles=pro_int+pro_fp:extensions=int64",
            f"skip this check with --to {name}:validate=false",
        )
    if obstacle.kind == "hang":
        return "If the machine is slow, raise --timeout. Otherwise report it, with `tmpatch reduce`."
    if is_narrower and obstacle.stage == f"to-{goal.backend.name}":
        return _either(*pin, *wider, own_rule)
    if obstacle.cause.startswith("no converter"):
        return f"Export the model without this op, or {own_rule}."
    return f"{_either(*pin, own_rule)} `tmpatch reduce` makes a small case to report."


def _either(*steps: str) -> str:
    text = ", ".join([*steps[:-1], "or " * (len(steps) > 1) + steps[-1]])
    return f"{text[0].upper()}{text[1:]}."
