"""Each case of ONNX's node suite must run and match, unless `refusal` gives the words that refuse it.

`pytest e2e/test_node_suite.py -k "resize or gemm"` runs only those; the selected cases are run together, in batches.
"""

import os
import re
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from e2e.node_suite import LOOSER, LOOSER_ON_SOME_CPUS, collect_tests, is_deterministic, is_looser, with_data
from tmpatch.testing.batch import run_trials
from tmpatch.testing.compare import Tolerance, first_mismatch
from tmpatch.testing.trial import Case


def expected_failures():
    lines = Path(__file__).with_name("node_suite_failures.txt").read_text().splitlines()
    entries = (line.partition("#") for line in lines)
    return {name.strip(): reason.strip() for name, _, reason in entries if name.strip()}


def refusal(model):
    """A regular expression for why tmpatch must refuse the model, or None if it must not."""
    if model.graph.node[0].op_type.startswith(("String", "Regex")):
        return "cannot hold strings"
    if model.graph.node[0].op_type == "ImageDecoder":
        return "decode outside the model"
    return None


def within_range(case):
    """The spec leaves a cast undefined where a float does not fit the integer type, so those become 0."""
    (y,), (name, x) = case.expected, next(iter(case.feeds.items()))
    if x.dtype.kind != "f" or "int" not in y.dtype.name:
        return case
    fits = (x >= ml_dtypes.iinfo(y.dtype).min) & (x <= ml_dtypes.iinfo(y.dtype).max)
    x, y = (np.where(fits, each, np.zeros_like(each)) for each in (x, y))
    return replace(case, feeds={**case.feeds, name: x}, expected=[y])


def case_of(test):
    if refusal(test.model):
        return Case(test.name, test.model)
    case = with_data(test)
    if not all(is_deterministic(node, case.feeds) for node in test.model.graph.node):
        return replace(case, expected=None)
    return within_range(case) if case.name.startswith("test_cast") else case


TESTS = collect_tests()
CASES = {name: case_of(test) for name, test in TESTS.items()}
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
    case, outcome = CASES[name], outcomes[name]
    if words := refusal(case.model):
        assert outcome.status == "refused" and re.search(words, outcome.detail), str(outcome)
    elif case.expected is None:
        # A random draw: no one else has our numbers.
        assert outcome.status == "ran", str(outcome)
        expected = with_data(TESTS[name]).expected
        assert [(y.dtype, y.shape) for y in outcome.outputs] == [(y.dtype, y.shape) for y in expected]
    else:
        assert outcome.status == "right", str(outcome)
        if is_looser(name) and name not in LOOSER_ON_SOME_CPUS:
            own = Tolerance(TESTS[name].rtol, TESTS[name].atol)
            assert first_mismatch(outcome.outputs, case.expected, own), "it no longer needs to be in LOOSER"


def test_expected_failures_name_real_cases():
    assert EXPECTED_FAILURES.keys() <= CASES.keys()
    assert all(any(fnmatch(name, pattern) for name in CASES) for pattern in LOOSER)
