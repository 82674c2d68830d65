"""The harness judges a model on the target that it is given."""

import pytest

from e2e.harness import (
    assert_all_match,
    assert_left_to_stock,
    assert_matches,
    assert_refused,
    assert_stock_goes_wrong,
    make_case,
)
from tmpatch.rewrite.registry import find_target

TANH = "g (float[2,3] x) => (float[2,3] y) { y = Tanh(x) }"


@pytest.mark.parametrize("to", ["linalg", "iree", "tosa", "stablehlo"])
def test_a_model_runs_on_each_target(to):
    assert_matches(TANH, to=to)
    assert_all_match([make_case(TANH)], to=to)
    assert_left_to_stock(TANH, to=to)


def test_the_rules_serve_the_target():
    strict = find_target("linalg").derive("strict", illegal=["aten.mul.Tensor"])
    swish = "g (float[2] x) => (float[2] y) { y = Swish(x) }"
    assert_matches(swish, opset=24)
    assert_refused(swish, "target strict cannot lower", opset=24, to=strict)


def test_stock_takes_the_route_of_the_target():
    pool = """g (float[1,1,5,5] x) => (float[1,1,3,3] y) {
        y = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x) }"""
    assert_stock_goes_wrong(pool, to="stablehlo")
    with pytest.raises(AssertionError, match="stock gets this model right"):
        assert_stock_goes_wrong(pool, to="linalg")
