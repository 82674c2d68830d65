"""ONNX's own node tests, out of the installed onnx package.

A core case has plain tensors at its boundary and one right answer: it must run and match. Any other case
must lower, or be refused with a diagnostic. `pytest e2e/test_node_suite.py -k "resize or gemm"` runs only
those; the selected cases are run together, in batches.
"""

import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from tmpatch.run.batch import run_trials
from tmpatch.run.compare import DEFAULT_TOLERANCE, Tolerance
from tmpatch.run.inputs import runtime_inputs
from tmpatch.run.trial import Case

PLAIN_TYPES = {
    *(TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE),
    *(getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)),
}


def expected_failures():
    lines = Path(__file__).with_name("node_suite_failures.txt").read_text().splitlines()
    entries = (line.partition("#") for line in lines)
    return {name.strip(): reason.strip() for name, _, reason in entries if name.strip()}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def is_deterministic(node, feeds):
    if node.op_type == "Dropout":
        _, ratio, training = (feeds.get(name) for name in [*node.input, "", ""][:3])
        return not training or ratio == 0
    return not node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "ImageDecoder"))


def as_case(test):
    graph = test.model.graph
    if any(value.type.tensor_type.elem_type not in PLAIN_TYPES for value in [*graph.input, *graph.output]):
        return Case(test.name, test.model)
    inputs, outputs = test.data_sets[0]
    feeds = {value.name: as_array(given) for value, given in zip(runtime_inputs(test.model), inputs)}
    if not all(is_deterministic(node, feeds) for node in graph.node):
        return Case(test.name, test.model)
    tolerance = Tolerance(max(test.rtol, DEFAULT_TOLERANCE.rtol), max(test.atol, DEFAULT_TOLERANCE.atol))
    return Case(test.name, test.model, feeds, [as_array(output) for output in outputs], tolerance)


def collect_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases(None)
    # An expanded case is its twin with the op replaced by ONNX's function body, so it tests no new op.
    return {test.name: as_case(test) for test in tests if "_expanded" not in test.name}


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
