"""Softmax, LogSoftmax and Hardmax."""

import math

import numpy as np

from e2e.harness import assert_all_match, assert_matches, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import f32


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def test_drawn_forms():
    assert_all_match(drawn(["Softmax", "LogSoftmax", "Hardmax"], 3))


def test_before_opset_13_a_softmax_spans_all_later_axes():
    static = "g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }"
    dynamic = "g (float[a,b,c] x) => (float[?,?,?] y) { y = LogSoftmax<axis=1>(x) }"
    x = floats(2, 3, 4)
    assert_all_match(
        [
            make_case(static, {"x": x}, opset=11, expected=softmax(x, (1, 2))),
            make_case(dynamic, {"x": x}, opset=11, expected=np.log(softmax(x, (1, 2)))),
        ]
    )


def test_ties_and_long_float16_rows():
    ones = np.ones(5000, np.float16)
    assert_all_match(
        [
            case("LogSoftmax", ones, expected=ones * -math.log(5000)),
            case("Hardmax", f32([1, 2, 2]), dynamic=True, expected=f32([0, 1, 0])),
        ]
    )


def test_a_long_float16_softmax_sums_to_one():
    model = "g (float16[5000] x) => (float[1] y) { p = Softmax(x) wide = Cast<to=1>(p) y = ReduceSum(wide) }"
    assert_matches(model, {"x": np.ones(5000, np.float16)}, expected=f32(1))
