"""float16 stays in float32 from node to node, as on onnxruntime's CPU."""

import numpy as np
import pytest

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_matches, make_case

VARIANCE = """g (float16[N,64] x) => (float16[] y) <int64[1] last = {-1}> {
    squares = Mul(x, x) second = ReduceMean(squares, last) mean = ReduceMean(x, last)
    first = Mul(mean, mean) y = Sub(second, first) }"""
NEAR_300 = {"x": (300 + np.arange(128).reshape(2, 64) % 5 * 8).astype(np.float16)}
X = {"x": np.array([300, -3, 0.1, 1000], np.float16)}


def of_x(body, result="float16"):
    return f"g (float16[4] x) => ({result}[] y) <int64[2] s = {{2, 2}}> {{ square = Mul(x, x) {body} }}"


@pytest.mark.parametrize("to", ["linalg", "iree", "iree-cpu"])
def test_a_plain_variance_does_not_overflow(to):
    if to != "linalg":
        pytest.importorskip("iree.compiler")
    wide = NEAR_300["x"].astype(np.float64)
    assert_matches(VARIANCE, NEAR_300, expected=wide.var(1, keepdims=True).astype(np.float16), to=to)


def test_values_are_rounded_only_at_outputs_and_where_the_model_casts():
    wide = X["x"].astype(np.float32)
    with np.errstate(over="ignore"):
        rounded = X["x"] * X["x"]
    cases = [
        (of_x("moved = Reshape(square, s) y = Sqrt(moved)"), abs(X["x"]).reshape(2, 2)),
        (of_x("y = Identity(square)"), rounded),
        (of_x("y = Cast<to = 1>(square)", "float"), wide * wide),
        (of_x("w = Cast<to = 1>(square) h = Cast<to = 10>(w) y = Sqrt(h)"), np.sqrt(rounded)),
        (of_x("y = IsInf(square)", "bool"), np.isinf(rounded)),
    ]
    assert_all_match([make_case(text, X, expected=expected) for text, expected in cases])


def test_the_option_gives_narrow_arithmetic_back():
    assert_matches(
        VARIANCE, NEAR_300, expected=np.full((2, 1), np.nan, np.float16), to="linalg:narrow-arithmetic"
    )


def test_a_table_is_read_before_it_is_widened():
    model = as_model("g (float16[100,8] t, int64[3] i) => (float16[] y) { r = Gather(t, i) y = Mul(r, r) }")
    assert "[100,8],f32" not in str(tmpatch.import_onnx(model))
