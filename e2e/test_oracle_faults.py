"""Each known fault of an oracle still holds. When a test here finds one mended, delete its entry."""

import numpy as np
import onnx
import pytest

from tmpatch.testing.batch import run_trials
from tmpatch.testing.compare import first_mismatch
from tmpatch.testing.oracles import ORACLES
from tmpatch.testing.sweep.answers import SetAside, consult, distrusted_on
from tmpatch.testing.trial import Case
from tmpatch_passes.recipes.oracle_faults import FAULTS

each_fault = pytest.mark.parametrize(
    "fault", FAULTS, ids=lambda fault: f"{fault.oracle}-{fault.ops.split()[0]}"
)


def witness(fault):
    """Its inputs are fed, so that nothing is folded."""
    model = onnx.parser.parse_model(fault.witness)
    inputs = {value.name for value in model.graph.input}
    given = [tensor for tensor in model.graph.initializer if tensor.name in inputs]
    feeds = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in given}
    for tensor in given:
        model.graph.initializer.remove(tensor)
    return Case(fault.reason, model, feeds)


def answer(oracle, case):
    others = dict.fromkeys(ORACLES.keys() - {oracle}, "not asked")
    return consult(case.model, case.feeds, widened=(), distrusted=others).outputs


def mismatch(outputs, fault):
    (output,) = outputs
    return first_mismatch([output.ravel()], [np.array(fault.right, output.dtype)])


@each_fault
def test_the_oracle_is_still_wrong_on_the_witness(fault):
    case = witness(fault)
    assert distrusted_on(case.model, case.feeds).get(fault.oracle) == fault.reason
    is_wrong = mismatch(answer(fault.oracle, case), fault)
    if not is_wrong and fault.reason.startswith("on some CPUs"):
        pytest.skip("this CPU is not one of them")
    assert is_wrong


@each_fault
def test_no_trusted_oracle_disputes_the_right_value(fault):
    case = witness(fault)
    try:
        trusted = consult(
            case.model, case.feeds, widened=(), distrusted=distrusted_on(case.model, case.feeds)
        )
    except SetAside:
        assert fault.ops in ("CastLike", "ai.onnx.ml.TreeEnsemble"), "only these rest on the spec alone"
    else:
        assert not mismatch(trusted.outputs, fault)


def test_tmpatch_gives_the_right_values():
    faults = {witness(fault): fault for fault in FAULTS}
    problems = {
        case.name: mismatch(outcome.outputs, faults[case]) if outcome.ok else str(outcome)
        for case, outcome in run_trials(faults)
    }
    assert not {reason: problem for reason, problem in problems.items() if problem}
