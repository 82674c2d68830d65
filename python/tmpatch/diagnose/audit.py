"""List the rules, and ask the installed back end whether it still has each fault of a target."""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from tmpatch.errors import InvalidModel, NotInstalled, TmpatchError
from tmpatch.graph.arrays import to_array

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

    from tmpatch.rewrite.registry import Plugin
    from tmpatch.rewrite.rule import Rule
    from tmpatch.targets.target import Fault, Target
    from tmpatch.testing.sweep.recipes import Recipe
    from tmpatch.testing.trial import Case, Outcome

AuditVerdict = Literal["needed", "not-needed", "no-witness", "bad-witness", "not-run"]

_DEFAULT = re.compile(r"=\s*\{[^}]*\}")
# A dim named like n3 is dynamic, and 3 at run time.
_SIZED_DIM = re.compile(r"\bn(\d+)(?=\s*[,\]])")


@dataclass(frozen=True)
class RuleInfo:
    """A rule. In an audit it is one fault that the rule mends, with a verdict and what stock did as `detail`."""

    name: str
    op: str
    domain: str
    versions: tuple[int, ...]
    flag: str
    reason: str
    verdict: AuditVerdict | None = None
    detail: str = ""
    target: str = ""
    """The chosen target or, for a fault, the one that declared it."""


def list_rules(rules: Sequence[Plugin] = (), *, to: str | Target | None = None) -> list[RuleInfo]:
    """Every installed rule and the given extra `rules`, each with the reason that the target needs it."""
    from tmpatch.rewrite.registry import all_rules, find_target

    target = find_target(to, rules)
    return [_info(rule, target.reason(rule), target.name) for rule in all_rules(rules)]


def audit(
    ops: Sequence[str] | None = None,
    *,
    to: str | Target | None = None,
    rules: Sequence[Plugin] = (),
    jobs: int = 1,
    timeout: float = 20.0,
    progress: Callable[[int, int], None] | None = None,
) -> list[RuleInfo]:
    """Run the witness of each of a target's faults, or of those in `ops`, through stock alone on its back end.

    That of a spelling or a pass runs through tmpatch without it.
    With no target named, each runs on the back end of the target that declared it.
    A fault is `not-needed` once stock computes its witness right. `progress` gets (done, total).
    """
    from tmpatch.driver.goal import choose_goal
    from tmpatch.driver.options import Options
    from tmpatch.rewrite.registry import all_rules
    from tmpatch.testing.batch import run_trials

    if jobs < 1 or not timeout > 0:
        raise TmpatchError("the number of jobs and the timeout must be positive")
    options = Options(to=to, rules=rules)
    goal = choose_goal(options)
    goal.require_tools()
    target = goal.target
    results: list[RuleInfo] = []
    cases: dict[Case, list[int]] = defaultdict(list)
    made: dict[tuple[str | None, str], Case] = {}  # The faults of several ops may share a witness.
    uncured: dict[Case, Options] = {}

    def add(rule: Rule, fault: Fault) -> RuleInfo:
        info = replace(_info(rule, fault.reason, fault.target), verdict="no-witness")
        if fault.witness is None:
            return info
        shown_on = goal if to else choose_goal(replace(options, to=fault.target))
        if fault.cure:
            info = replace(info, name=fault.cure.__name__)
            without = shown_on.target.derive(f"{shown_on.name}-without-{info.name}", without=[fault.cure])
            shown_on = choose_goal(replace(options, to=without))
        try:
            shown_on.require_tools()
            if (key := (fault.witness_text(rule), shown_on.name)) not in made:
                made[key] = replace(witness_case(rule, fault, timeout), to=shown_on)
                if fault.cure:
                    uncured[made[key]] = replace(options, to=without)
        except NotInstalled as error:
            return replace(info, verdict="not-run", detail=str(error))
        except TmpatchError as error:
            return replace(info, verdict="bad-witness", detail=str(error))
        cases[made[key]].append(len(results))
        return info

    for rule in (rule for rule in all_rules(rules) if not ops or rule.op in ops):
        if not (faults := [*target.faults(rule), *target.workarounds(rule)]):
            results.append(replace(_info(rule, target.reason(rule), target.name), verdict="no-witness"))
        for fault in faults:
            results.append(add(rule, fault))
    run = functools.partial(run_trials, timeout=timeout, jobs=jobs)
    for_stock = [case for case in cases if case not in uncured]
    trials = itertools.chain(
        run(for_stock, replace(options, stock=True)), *(run([case], own) for case, own in uncured.items())
    )
    for done, (case, outcome) in enumerate(trials, 1):
        for row in cases[case]:
            results[row] = _judged(results[row], case, outcome, target)
        if progress:
            progress(done, len(cases))
    return results


def witness_case(rule: Rule, fault: Fault, timeout: float = 20.0) -> Case:
    """A fault's witness with its inputs, and its expected outputs unless it is random or no oracle runs it."""
    import importlib

    import onnx

    from tmpatch.processes.isolate import isolated
    from tmpatch.testing.inputs import seeded_inputs
    from tmpatch.testing.sweep.answers import Answer, SetAside, consult, distrusted_on
    from tmpatch.testing.sweep.dice import HALVES
    from tmpatch.testing.trial import Case

    # ONNX's parser allows a default only on a static input, so defaults and types are read apart.
    inputs, arrow, rest = (fault.witness_text(rule) or "").partition("=>")
    try:
        model = onnx.parser.parse_model(_DEFAULT.sub("", inputs) + arrow + rest)
        with_defaults = onnx.parser.parse_model(_SIZED_DIM.sub(r"\1", inputs) + arrow + rest)
    except onnx.parser.ParseError as error:
        raise InvalidModel(
            f"the witness of {rule.name} does not parse: {' '.join(str(error).split())}"
        ) from None
    graph = model.graph
    constants = {tensor.name: to_array(tensor) for tensor in with_defaults.graph.initializer}
    defaults = {value.name: constants[value.name] for value in graph.input if value.name in constants}
    names = [dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim]
    dims = {name: int(name[1:]) for name in names if name[:1] == "n" and name[1:].isdecimal()}
    feeds = seeded_inputs(model, dims=dims) | defaults
    if is_random(model):
        return Case(rule.name, model, feeds)
    if all(f"expected_{output.name}" in constants for output in graph.output):
        return Case(
            rule.name, model, feeds, [constants[f"expected_{output.name}"] for output in graph.output]
        )

    widens = all(recipe.widen for recipe in _recipes_of(node for node in graph.node if node.input))

    def answer() -> Answer | None:
        try:
            return consult(
                model,
                feeds,
                widened=HALVES if widens else (),
                distrusted=distrusted_on(model, constants | feeds),
                must_agree=False,
            )
        except SetAside:
            return None

    for module in ("onnxruntime", "onnx.reference.ops"):  # Once, not in every child.
        importlib.import_module(module)
    found = isolated(lambda note: answer(), timeout=timeout).result(
        f"an oracle on the witness of {rule.name}"
    )
    return Case(rule.name, model, feeds, found.outputs if found else None)


def is_random(model: ModelProto) -> bool:
    return any(recipe.random for recipe in _recipes_of(model.graph.node))


def _recipes_of(nodes: Iterable[NodeProto]) -> list[Recipe]:
    """What the pack knows of these ops."""
    from tmpatch.testing.sweep.recipes import installed, qualified

    names = (qualified(node.domain, node.op_type) for node in nodes)
    return [recipe for name in names if (recipe := installed()[0].get(name))]


def _judged(info: RuleInfo, case: Case, outcome: Outcome, target: Target) -> RuleInfo:
    if not outcome.ok:
        return replace(info, verdict="needed", detail=str(outcome))
    if case.expected is None:
        return replace(info, verdict="bad-witness", detail="stock runs it, and no oracle says what is right")
    advice = (
        "retire this fault"
        if info.target == target.name
        else f"retire it if the audit of {info.target} agrees"
    )
    return replace(info, verdict="not-needed", detail=f"the witness is right without it; {advice}")


def _info(rule: Rule, reason: str, target: str) -> RuleInfo:
    return RuleInfo(rule.name, rule.op, rule.domain, tuple(rule.versions), rule.flag, reason, target=target)
