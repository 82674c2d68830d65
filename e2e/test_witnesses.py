"""The witness of each of the default target's faults comes out right through tmpatch."""

from dataclasses import replace

import pytest

import tmpatch
from e2e.harness import assert_all_match
from tmpatch.diagnose.audit import is_random, witness_case
from tmpatch.driver.options import Options
from tmpatch.rewrite.registry import all_rules, find_target
from tmpatch.testing.batch import run_trials
from tmpatch.testing.trial import import_case

DEFAULT = find_target(None)
WITNESSED = [(rule, fault) for rule in all_rules() for fault in DEFAULT.faults(rule) if fault.witness]
BATCH = 48


def stays_at_a_raised_opset(rule, model):
    """The cure for an opset that stock skips: the node stays, in a function of the first opset that stock takes."""
    floor = DEFAULT.opset_floors.get(rule.op, 1)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    patched = str(import_case(model)[0])
    return opset < floor and f'"onnx.{rule.op}"' in patched and f"opset_version = {floor} :" in patched


@pytest.mark.parametrize("start", range(0, len(WITNESSED), BATCH))
def test_witnesses_are_right_through_tmpatch(start):
    rules = {}
    for rule, fault in WITNESSED[start : start + BATCH]:
        case = witness_case(rule, fault)
        rules[case] = rule
        if fault.target == DEFAULT.name:  # What it adds to linalg's faults shows only on IREE.
            rules[replace(case, to="iree")] = rule
    problems = []
    for case, outcome in run_trials(rules):
        rule = rules[case]
        if not outcome.ok:
            problems.append(f"{rule.name}: {outcome}")
        elif rule.name not in outcome.report.counts and not stays_at_a_raised_opset(rule, case.model):
            problems.append(f"{rule.name}: neither rewrites its witness nor raises its opset")
        elif case.expected is None and not is_random(case.model):
            problems.append(f"{rule.name}: no oracle runs its witness")
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("name", ["iree", "tosa", "stablehlo"])
def test_every_fault_has_a_witness(name):
    """Except a refusal, where no number is wrong."""
    faults = find_target(name).faults
    assert {rule.name for rule in all_rules() for fault in faults(rule) if not fault.witness} <= {"refusal"}


@pytest.mark.parametrize("name", ["tosa", "stablehlo"])
def test_a_dialects_own_witnesses_go_wrong_through_stock(name):
    faults = find_target(name).faults
    own = {f.witness_text(rule): (rule, f) for rule in all_rules() for f in faults(rule) if f.target == name}
    cases = [witness_case(*each) for each in own.values()]
    assert not [case.name for case, outcome in run_trials(cases, Options(stock=True, to=name)) if outcome.ok]


def test_each_workaround_mends_its_witness():
    pytest.importorskip("iree.compiler")
    faults = [(rule, fault) for rule in all_rules() for fault in DEFAULT.workarounds(rule)]
    cases = [replace(witness_case(rule, fault), name=fault.cure.__name__) for rule, fault in faults]
    assert len({case.name for case in cases}) == len(cases) > 10
    assert_all_match(cases, to="iree")


def test_the_audit_tells_a_needed_spelling_from_a_needless_one():
    pytest.importorskip("iree.compiler")
    target = DEFAULT.derive("anxious")

    @target.spells("aten.abs")
    def by_maximum(x, **result):
        return tmpatch.ops.maximum(x, -x)

    target.works_round(
        "Abs", "a rumour", by=by_maximum, witness="(float[2] x) => (float[2] y) { y = Abs(x) }"
    )
    verdicts = {row.name: row.verdict for row in tmpatch.audit(["Abs", "ReduceSum"], to=target)}
    assert (verdicts["by_maximum"], verdicts["hide_constants_from_sums"]) == ("not-needed", "needed")
