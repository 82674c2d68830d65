"""List the rules, and ask the installed torch-mlir whether each is still needed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from tmpatch.errors import InvalidModel, TmpatchError

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

    from tmpatch.diagnose.sweep import Recipe
    from tmpatch.rewrite.registry import Rule
    from tmpatch.run.trial import Case, Outcome

AuditVerdict = Literal["needed", "not-needed", "no-witness", "bad-witness"]

_DEFAULT = re.compile(r"=\s*\{[^}]*\}")
# A dim named like n3 is dynamic, and 3 at run time.
_SIZED_DIM = re.compile(r"\bn(\d+)(?=\s*[,\]])")


@dataclass(frozen=True)
class RuleInfo:
    """A rule, and after an audit the verdict on it, with what stock did as `detail`."""

    name: str
    op: str
    domain: str
    versions: tuple[int, ...]
    flag: str
    reason: str
    verdict: AuditVerdict | None = None
    detail: str = ""


def list_rules(rules: Sequence[Rule] = ()) -> list[RuleInfo]:
    """Every installed rule, and the given extra `rules`."""
    from tmpatch.rewrite.registry import all_rules

    return [_info(rule) for rule in all_rules(rules)]


def audit(
    ops: Sequence[str] | None = None,
    *,
    rules: Sequence[Rule] = (),
    jobs: int = 1,
    timeout: float = 20.0,
    progress: Callable[[int, int], None] | None = None,
) -> list[RuleInfo]:
    """Run the witness of every rule, or of the rules for `ops`, through stock alone.

    A rule is `not-needed` once stock computes its witness right. `progress` gets (done, total).
    """
    from tmpatch.rewrite.registry import all_rules
    from tmpatch.run.batch import run_trials
    from tmpatch.run.front import STOCK

    if jobs < 1 or not timeout > 0:
        raise TmpatchError("the number of jobs and the timeout must be positive")
    chosen = [rule for rule in all_rules(rules) if not ops or rule.op in ops]
    results = [replace(_info(rule), verdict="no-witness") for rule in chosen]
    cases: dict[Case, int] = {}
    for position, rule in enumerate(chosen):
        try:
            if rule.witness is not None:
                cases[witness_case(rule, timeout)] = position
        except TmpatchError as error:
            results[position] = replace(results[position], verdict="bad-witness", detail=str(error))
    for done, (case, outcome) in enumerate(run_trials(cases, STOCK, timeout=timeout, jobs=jobs), 1):
        results[cases[case]] = _judged(results[cases[case]], case, outcome)
        if progress:
            progress(done, len(cases))
    return results


def witness_case(rule: Rule, timeout: float = 20.0) -> Case:
    """A rule's witness with its inputs, and its expected outputs unless it is random or no oracle runs it."""
    import importlib

    import onnx

    from tmpatch.diagnose.sweep.answers import Answer, SetAside, consult, distrusted_on
    from tmpatch.diagnose.sweep.dice import HALVES
    from tmpatch.run.inputs import seeded_inputs
    from tmpatch.run.isolate import isolated
    from tmpatch.run.trial import Case

    # ONNX's parser allows a default only on a static input, so defaults and types are read apart.
    inputs, arrow, rest = (rule.witness_text() or "").partition("=>")
    try:
        model = onnx.parser.parse_model(_DEFAULT.sub("", inputs) + arrow + rest)
        with_defaults = onnx.parser.parse_model(_SIZED_DIM.sub(r"\1", inputs) + arrow + rest)
    except onnx.parser.ParseError as error:
        raise InvalidModel(
            f"the witness of {rule.name} does not parse: {' '.join(str(error).split())}"
        ) from None
    graph = model.graph
    constants = {
        tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in with_defaults.graph.initializer
    }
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
    from tmpatch.diagnose.sweep.recipes import installed, qualified

    names = (qualified(node.domain, node.op_type) for node in nodes)
    return [recipe for name in names if (recipe := installed()[0].get(name))]


def _judged(info: RuleInfo, case: Case, outcome: Outcome) -> RuleInfo:
    if not outcome.ok:
        return replace(info, verdict="needed", detail=str(outcome))
    if case.expected is None:
        return replace(info, verdict="bad-witness", detail="stock runs it, and no oracle says what is right")
    return replace(info, verdict="not-needed", detail="stock computes the witness right")


def _info(rule: Rule) -> RuleInfo:
    return RuleInfo(rule.name, rule.op, rule.domain, tuple(rule.versions), rule.flag, rule.reason)
