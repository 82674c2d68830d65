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
import onnx
import pytest
from onnx import TensorProto, helper

from e2e.node_suite import LOOSER, PLAIN_TYPES, collect_tests, is_deterministic, is_looser, with_data
from tmpatch.run.batch import run_trials
from tmpatch.run.compare import Tolerance, first_mismatch
from tmpatch.run.trial import Case


def expected_failures():
    lines = Path(__file__).with_name("node_suite_failures.txt").read_text().splitlines()
    entries = (line.partition("#") for line in lines)
    return {name.strip(): reason.strip() for name, _, reason in entries if name.strip()}


def refusal(model):
    """A regular expression for why tmpatch must refuse the model, or None if it must not."""
    types = [value.type for value in (*model.graph.input, *model.graph.output)]
    elements = {each.tensor_type.elem_type for each in types}
    if not all(each.HasField("tensor_type") for each in types):
        return "only tensors can cross the boundary|cannot return (sequence|optional)"
    if TensorProto.STRING in elements:
        return "cannot hold strings"
    if elements & {TensorProto.INT2, TensorProto.UINT2}:
        return r"int2\), which torch-mlir has no type for|cannot return u?int2"
    if model.graph.node[0].op_type == "ImageDecoder":
        return "decode outside the model"
    return None


def is_narrow(value):
    return value.type.tensor_type.elem_type not in PLAIN_TYPES


def within_range(case):
    """The spec leaves a cast undefined where a float does not fit the integer type, so those become 0."""
    (y,), (name, x) = case.expected, next(iter(case.feeds.items()))
    if not case.name.startswith("test_cast") or x.dtype.kind != "f" or "int" not in y.dtype.name:
        return case
    fits = (x >= ml_dtypes.iinfo(y.dtype).min) & (x <= ml_dtypes.iinfo(y.dtype).max)
    x, y = (np.where(fits, each, np.zeros_like(each)) for each in (x, y))
    return replace(case, feeds={**case.feeds, name: x}, expected=[y])


def through_float32(case):
    """The case with casts around it, since the JIT cannot take or return a narrow type."""
    model, feeds, expected = onnx.ModelProto(), dict(case.feeds), list(case.expected)
    model.CopyFrom(case.model)
    graph = model.graph
    for value in filter(is_narrow, graph.input):
        name, tensor_type = value.name, value.type.tensor_type
        graph.node.insert(
            0, helper.make_node("Cast", [f"wide_{name}"], [name], to=tensor_type.elem_type, saturate=0)
        )
        value.name, tensor_type.elem_type = f"wide_{name}", TensorProto.FLOAT
        feeds[value.name] = feeds.pop(name).astype(np.float32)
    for index, value in enumerate(graph.output):
        if is_narrow(value):
            graph.node.append(
                helper.make_node("Cast", [value.name], [f"wide_{value.name}"], to=TensorProto.FLOAT)
            )
            value.name, value.type.tensor_type.elem_type = f"wide_{value.name}", TensorProto.FLOAT
            expected[index] = expected[index].astype(np.float32)
    return replace(case, name=f"{case.name}_through_float32", model=model, feeds=feeds, expected=expected)


def cases_of(test):
    if refusal(test.model):
        return [Case(test.name, test.model)]
    case, graph = with_data(test), test.model.graph
    if any(is_narrow(value) for value in (*graph.input, *graph.output)):
        return [Case(test.name, test.model), through_float32(within_range(case))]
    if not all(is_deterministic(node, case.feeds) for node in graph.node):
        return [replace(case, expected=None)]
    return [case]


TESTS = collect_tests()
CASES = {case.name: case for test in TESTS.values() for case in cases_of(test)}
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
    elif case.feeds is None:
        assert outcome.status == "lowered", str(outcome)
    elif case.expected is None:
        # A random draw: no one else has our numbers.
        assert outcome.status == "ran", str(outcome)
        expected = with_data(TESTS[name]).expected
        assert [(y.dtype, y.shape) for y in outcome.outputs] == [(y.dtype, y.shape) for y in expected]
    else:
        assert outcome.status == "right", str(outcome)
        if is_looser(name):
            own = Tolerance(TESTS[name].rtol, TESTS[name].atol)
            assert first_mismatch(outcome.outputs, case.expected, own), "it no longer needs to be in LOOSER"


def test_expected_failures_name_real_cases():
    assert EXPECTED_FAILURES.keys() <= CASES.keys()
    assert all(any(fnmatch(name, pattern) for name in CASES) for pattern in LOOSER)
