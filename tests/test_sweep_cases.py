"""The sweep's generator and oracles. Nothing here is compiled."""

import os
import signal
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest

from tmpatch.importer.walk import all_nodes
from tmpatch.rewrite.registry import all_rules
from tmpatch.testing import recipe
from tmpatch.testing.sweep import answers
from tmpatch.testing.sweep.cases import CaseId, draw_cases, recipes_for
from tmpatch.testing.sweep.recipes import qualified, schema_versions


def draw(op, count, *, seed=0, recipes=None, timeout=60):
    return draw_cases([CaseId(seed, op, index) for index in range(count)], recipes or recipes_for(), timeout)


def test_every_op_that_is_not_refused_has_a_recipe():
    standard = {qualified(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas_with_history()}
    # The importer writes the ops of tmpatch's own domain, so no model holds them.
    rules = [rule for rule in all_rules() if rule.domain != "tmpatch"]
    lowered = {qualified(rule.domain, rule.op) for rule in rules if rule.name != "refusal"}
    refused = {qualified(rule.domain, rule.op) for rule in rules} - lowered
    # `--gradients` sweeps Gradient, and the derivatives that onnxruntime-training's ops are. No oracle runs those.
    training = {qualified(r.domain, r.op) for r in rules if ".training." in r.function.__module__}
    assert (standard | lowered) - set(recipes_for()) - training == refused


def test_every_recipe_gives_valid_cases_with_an_answer():
    recipes = recipes_for()
    drawn = draw_cases([CaseId(0, op, index) for op in recipes for index in range(6)], recipes, 60)
    assert [f"{item.id}: {item.basis}" for item in drawn if item.basis.startswith("invalid")] == []
    answered = Counter(item.id.op for item in drawn if item.case)
    assert [op for op in recipes if answered[op] < 3] == []
    assert answered.total() > 0.97 * len(drawn)


def test_a_case_depends_only_on_its_seed_op_and_index():
    def content(item):
        return item.case.model.SerializeToString(), [x.tobytes() for x in item.case.feeds.values()]

    among_others = draw("Conv", 4, seed=7)
    (alone,) = draw_cases([CaseId(7, "Conv", 3)], recipes_for(), 60)
    assert content(alone) == content(among_others[3]) != content(draw("Conv", 4, seed=8)[3])


def test_cases_reach_every_version_type_and_kind_of_operand():
    cases = [item.case for item in draw("Add", 300) if item.case]
    opsets = {case.model.opset_import[0].version for case in cases}
    assert {onnx.defs.get_schema("Add", opset).since_version for opset in opsets} == set(
        schema_versions("", "Add")[0]
    )
    assert len({case.expected[0].dtype for case in cases}) == 12
    assert {case.expected[0].ndim for case in cases} == set(range(6))
    assert {len(case.feeds) for case in cases} == {0, 1, 2}
    assert any(not case.expected[0].size for case in cases)
    assert any(np.isnan(case.expected[0].astype(float)).any() for case in cases)
    dims = [dim for case in cases for x in case.model.graph.input for dim in x.type.tensor_type.shape.dim]
    assert {dim.WhichOneof("value") for dim in dims} == {"dim_value", "dim_param", None}


def test_a_known_fault_decides_between_the_oracles():
    @recipe("Softmax", versions=(11,))
    def flattening(d):
        d.node(np.zeros((1, 2, 2), np.float32), axis=1)

    (item,) = draw("Softmax", 1, recipes={"Softmax": flattening})
    assert item.basis == "onnxruntime"
    assert item.case.expected[0].tolist() == [[[0.25, 0.25], [0.25, 0.25]]]


def test_half_precision_is_computed_wide_and_rounded_once():
    @recipe("CumSum", versions=(14,))
    def long_sum(d):
        d.node(np.ones(3000, np.float16), axis=np.array(0))

    (item,) = draw("CumSum", 1, recipes={"CumSum": long_sum})
    assert item.case.expected[0].dtype == np.float16
    assert item.case.expected[0][-1] == 3000


@pytest.fixture
def negation():
    return {"Neg": recipe("Neg", versions=(13,))(lambda d: d.node(np.ones(2, np.float32)))}


def test_any_other_disagreement_sets_the_case_aside(monkeypatch, negation):
    monkeypatch.setattr(answers, "reference_outputs", lambda model, feeds: [np.ones(2, np.float32)])
    (item,) = draw("Neg", 1, recipes=negation)
    assert item.case is None
    assert item.basis.startswith("oracles disagree")


@pytest.mark.parametrize(
    "fault", [lambda: os.kill(os.getpid(), signal.SIGSEGV), lambda: time.sleep(600)], ids=["crash", "hang"]
)
def test_the_other_oracle_answers_when_one_crashes_or_hangs(monkeypatch, negation, fault):
    monkeypatch.setattr(answers, "reference_outputs", lambda model, feeds: fault())
    (item,) = draw("Neg", 1, recipes=negation, timeout=5)
    assert item.basis == "onnxruntime"
    assert item.case.expected[0].tolist() == [-1, -1]


@pytest.mark.parametrize(
    "build", [lambda d: d.node(np.ones(2, bool)), lambda d: 1 / 0], ids=["wrong type", "raises"]
)
def test_a_broken_recipe_costs_only_its_own_cases(negation, build):
    recipes = negation | {"Abs": replace(negation["Neg"], build=build)}
    broken, sound = draw_cases([CaseId(0, "Abs", 0), CaseId(0, "Neg", 0)], recipes, 60)
    assert broken.case is None
    assert broken.basis.startswith("invalid")
    assert sound.basis == "both"


def test_an_op_that_only_onnxruntime_defines():
    @recipe("QuickGelu", domain="com.microsoft", versions=(1,))
    def quick_gelu(d):
        d.node(np.ones(2, np.float16), alpha=0.0)

    name = "com.microsoft.QuickGelu"
    for item in draw(name, 8, recipes={name: quick_gelu}):
        assert item.basis == "onnxruntime"
        assert item.case.model.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
        assert item.case.expected[0].tolist() == [0.5, 0.5]


def test_only_the_oracles_see_an_operand_that_has_its_default():
    """onnxruntime rejects a QLinearAdd without zero points, although its schema allows that."""

    @recipe("QLinearAdd", domain="com.microsoft", versions=(1,))
    def without_zero_points(d):
        one, zero = np.float32(1), d.default(np.uint8(0))
        d.node(np.uint8([2]), one, zero, np.uint8([3]), one, zero, one, zero)

    (item,) = draw("QLinearAdd", 1, recipes={"QLinearAdd": without_zero_points})
    assert [bool(name) for name in item.case.model.graph.node[-1].input] == [1, 1, 0, 1, 1, 0, 1]
    assert item.case.expected[0].tolist() == [5]


def test_graphs_have_control_flow_and_run_at_sizes_of_0_and_1():
    cases = [item.case for item in draw("Graph", 24) if item.case]
    nodes = [[n.op_type for n in all_nodes(c.model.graph.node) if n.op_type != "Constant"] for c in cases]
    assert len(cases) > 20 and all(5 <= len(ops) <= 30 for ops in nodes)
    assert {"If", "Loop", "Shape", "Cast"} <= {op for ops in nodes for op in ops}
    shapes = [[x.shape for run in case.runs for x in run.feeds.values()] for case in cases]
    assert sum(any(0 in shape for shape in each) for each in shapes) > 3
    assert sum(len(set(each)) >= 3 for each in shapes) > 12


def test_static_cases_pin_every_dim():
    ids = [CaseId(0, op, index, static=True) for op in ("Graph", "Add") for index in range(5)]
    inputs = [x for item in draw_cases(ids, recipes_for(), 60) for x in item.case.model.graph.input]
    assert {dim.WhichOneof("value") for x in inputs for dim in x.type.tensor_type.shape.dim} == {"dim_value"}


def test_inputs_are_left_out_in_every_way_and_defaults_are_stated():
    clips = [
        n
        for item in draw("Clip", 400)
        if item.case
        for n in item.case.model.graph.node
        if n.op_type == "Clip"
    ]
    ways = {"".join("x" if name else "_" for name in node.input) for node in clips}
    assert ways == {"x", "x_", "x__", "xx", "xx_", "x_x", "xxx"}
    nodes = [n for item in draw("TopK", 30) if item.case for n in item.case.model.graph.node]
    assert {a.i for node in nodes for a in node.attribute if a.name == "sorted"} == {0, 1}
