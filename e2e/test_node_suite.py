"""A core case of ONNX's node suite must run and match. Any other must lower, or be refused with a diagnostic.

`pytest e2e/test_node_suite.py -k "resize or gemm"` runs only those; the selected cases are run together, in batches.
"""

import os
from pathlib import Path

import pytest

from e2e.node_suite import collect_cases
from tmpatch.run.batch import run_trials


def expected_failures():
    lines = Path(__file__).with_name("node_suite_failures.txt").read_text().splitlines()
    entries = (line.partition("#") for line in lines)
    return {name.strip(): reason.strip() for name, _, reason in entries if name.strip()}


CASES = collect_cases()
EXPECTED_FAILURES = expected_failures()


class Outcomes:
    """Runs a case together with the selected cases that follow it, which is many times faster than alone."""

    def __init__(self, selected):
        self._waiting = selected
        self._done = {}
        self._jobs = 1 if "PYTEST_XDIST_WORKER" in os.environ else min(os.cpu_count(), 8)

    def __getitem__(self, name):
        if name not in self._done:
            start = self._waiting.index(name)
            chunk = slice(start, start + 96 * self._jobs)
            trials = run_trials(map(CASES.get, self._waiting[chunk]), jobs=self._jobs)
            self._done |= {case.name: outcome for case, outcome in trials}
            del self._waiting[chunk]
        return self._done[name]


@pytest.fixture(scope="session")
def outcomes(request):
    items = [item for item in request.session.items if getattr(item, "function", None) is test_case]
    return Outcomes([item.callspec.params["name"] for item in items])


def marked(name):
    if name not in EXPECTED_FAILURES:
        return name
    return pytest.param(name, marks=pytest.mark.xfail(reason=EXPECTED_FAILURES[name], strict=True))


@pytest.mark.parametrize("name", list(map(marked, CASES)))
def test_case(name, outcomes):
    outcome = outcomes[name]
    allowed = ("lowered", "refused") if CASES[name].feeds is None else ("right",)
    assert outcome.status in allowed, str(outcome)


def test_expected_failures_name_real_cases():
    assert EXPECTED_FAILURES.keys() <= CASES.keys()
