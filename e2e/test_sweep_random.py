"""The facts that the sweep checks about random ops can fail: they catch a draw with other parameters."""

import pytest
from onnx import helper

from e2e.nodes import drawn
from tmpatch.testing.batch import run_trials


def with_attribute_scaled(model, op, name):
    for node in (node for node in model.graph.node if node.op_type == op):
        given = next((a for a in node.attribute if a.name == name), None)
        if given is None:
            node.attribute.append(helper.make_attribute(name, 0.75))
        else:
            given.f *= 0.75


def with_operand_squared(model, op, position):
    index, node = next((i, node) for i, node in enumerate(model.graph.node) if node.op_type == op)
    if operand := "".join(node.input[position:][:1]):
        node.input[position] = "squared"
        model.graph.node.insert(index, helper.make_node("Mul", [operand, operand], ["squared"]))


@pytest.mark.parametrize(
    ("op", "spoil", "what"),
    [
        ("RandomUniform", with_attribute_scaled, "high"),
        ("RandomUniformLike", with_attribute_scaled, "high"),
        ("RandomNormal", with_attribute_scaled, "scale"),
        ("RandomNormalLike", with_attribute_scaled, "scale"),
        ("Bernoulli", with_operand_squared, 0),
        ("Multinomial", with_operand_squared, 0),
        ("Dropout", with_operand_squared, 1),
    ],
)
def test_an_unfair_draw_is_wrong(op, spoil, what):
    cases = drawn([op], 40 if op == "Dropout" else 6)
    for case in cases:
        spoil(case.model, op, what)
    assert "wrong" in {outcome.status for _, outcome in run_trials(cases)}
