"""ONNX's own test runner, at its own tolerances, on the core node cases through `tmpatch.backend`.

A small sample runs by default. `TMPATCH_BACKEND_EVERY=1 pytest e2e/test_onnx_backend.py` runs them all.
"""

import os
import unittest
import warnings
from functools import cache

import numpy as np
import onnx
import pytest

import tmpatch.backend
from e2e.node_suite import collect_cases

pytest.importorskip("iree.compiler")

EVERY = int(os.environ.get("TMPATCH_BACKEND_EVERY", "200"))
CORE = sorted(name for name, case in collect_cases().items() if case.feeds is not None)


@cache
def runner_tests():
    from onnx.backend.test import BackendTest

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return BackendTest(tmpatch.backend, __name__).test_cases["OnnxBackendNodeModelTest"]


@pytest.mark.parametrize("name", CORE[::EVERY])
def test_node_case(name):
    try:
        runner_tests()(f"{name}_cpu").debug()
    except unittest.SkipTest as skip:
        pytest.fail(f"the runner skipped it: {skip}")


def test_one_node():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["difference"])
    outputs = tmpatch.backend.run_node(node, [np.array([5, 7]), np.array(2)])
    assert outputs["difference"].tolist() == [3, 5]
