"""Running totals along an axis, and the softmax ops."""

import math

import numpy as np

from e2e.harness import assert_all_match, assert_matches, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import INF, f32, i64


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def test_drawn_forms():
    assert_all_match(drawn(["CumSum", "CumProd", "LogCumSumExp", "Softmax", "LogSoftmax", "Hardmax"], 3))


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


def test_infinities_ties_and_long_float16_rows():
    exclusive = "g (float[3] x) => (float[3] y) <int64 a = {0}> { y = CumSum<exclusive=1>(x, a) }"
    ones = np.ones(5000, np.float16)
    assert_all_match(
        [
            make_case(exclusive, {"x": f32(3, INF, 1)}, expected=f32(0, 3, INF)),
            case("CumSum", ones, np.int64(0), constants=[1], expected=np.arange(1, 5001).astype(np.float16)),
            case("CumSum", i64([1, 2], [3, 4]), np.int64(-1), reverse=1, expected=i64([3, 2], [7, 4])),
            case("LogSoftmax", ones, expected=ones * -math.log(5000)),
            case("Hardmax", f32([1, 2, 2]), dynamic=True, expected=f32([0, 1, 0])),
        ]
    )


def test_a_long_float16_softmax_sums_to_one():
    model = "g (float16[5000] x) => (float[1] y) { p = Softmax(x) wide = Cast<to=1>(p) y = ReduceSum(wide) }"
    assert_matches(model, {"x": np.ones(5000, np.float16)}, expected=f32(1))
