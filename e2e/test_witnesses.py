"""Every rule's witness comes out right through tmpatch."""

import pytest

from tmpatch.diagnose.audit import is_random, witness_case
from tmpatch.rewrite.registry import all_rules, find_target
from tmpatch.run.batch import run_trials

WITNESSED = [
    (rule, fault) for rule in all_rules() for fault in find_target(None).faults(rule) if fault.witness
]
BATCH = 48


@pytest.mark.parametrize("start", range(0, len(WITNESSED), BATCH))
def test_witnesses_are_right_through_tmpatch(start):
    rules = {witness_case(rule, fault): rule for rule, fault in WITNESSED[start : start + BATCH]}
    faults = []
    for case, outcome in run_trials(rules):
        rule = rules[case]
        if not outcome.ok:
            faults.append(f"{rule.name}: {outcome}")
        elif rule.name not in outcome.report.counts:
            faults.append(f"{rule.name}: does not rewrite its own witness")
        elif case.expected is None and not is_random(case.model):
            faults.append(f"{rule.name}: no oracle runs its witness")
    assert not faults, "\n".join(faults)
