"""The Reduce ops, ArgMax and ArgMin."""

import math

import numpy as np
import pytest

from e2e.harness import assert_all_match, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import INF, NAN, extremes, f32, i64

FORMULAS = {
    "ReduceSum": np.sum,
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
    "ReduceL1": lambda x, **how: np.abs(x).sum(**how),
    "ReduceL2": lambda x, **how: np.sqrt((x * x).sum(**how)),
    "ReduceSumSquare": lambda x, **how: (x * x).sum(**how),
    "ReduceLogSum": lambda x, **how: np.log(x.sum(**how)),
    "ReduceLogSumExp": np.logaddexp.reduce,
}


def test_drawn_forms():
    assert_all_match(drawn([*FORMULAS, "ArgMax", "ArgMin"], 2))


@pytest.mark.parametrize("op", FORMULAS)
def test_all_axes_no_axes_and_axes_of_size_one(op):
    x = f32([[3.5], [5.5]])

    def reduced(x, axis, *axes, keepdims=1, **options):
        expected = np.asarray(FORMULAS[op](x, axis=axis, keepdims=bool(keepdims)))
        return case(op, x, *axes, keepdims=keepdims, expected=expected, **options)

    assert_all_match(
        [
            reduced(x, None, keepdims=0),
            reduced(x, None, i64()),
            reduced(x[:, :1], None, i64()),
            reduced(x, (), noop_with_empty_axes=1),
            reduced(x, (), i64(), noop_with_empty_axes=1, dynamic={0: [None] * 3}),
            reduced(x, 2, i64(-1), constants=[1]),
            reduced(x, 2, i64(-1), constants=[0, 1]),
            reduced(x, 0, axes=[0], constants=[0], opset=11),
            reduced(x, 1, i64(-2), keepdims=0),
            reduced(np.array(2, np.float32), None),
        ]
    )


def test_run_time_axes_large_values_and_long_float16_sums():
    by_input = "g (float[3,3,3] x, int64[1] a) => (float[3,3] y) { y = ReduceL1<keepdims=0>(x, a) }"
    large = "g (float[2,2] x) => (float[2,1] y) <int64[1] a = {1}> { y = ReduceLogSumExp(x, a) }"
    long = "g (float16[5000] x) => (float16[1] y) { y = ReduceSum(x) }"
    x, ones = floats(3, 3, 3), np.ones(5000, np.float16)
    assert_all_match(
        [
            make_case(by_input, {"x": x, "a": i64(1)}, expected=np.abs(x).sum(1)),
            make_case(
                large, {"x": f32([1000, 1000], [-INF, -INF])}, expected=f32([1000 + math.log(2)], [-INF])
            ),
            make_case(long, {"x": ones}, expected=np.float16([5000])),
            case("ReduceMean", ones * 100, expected=np.float16([100])),
            case("ReduceL2", ones[:4] * 300, expected=np.float16([600])),
        ]
    )


def test_empty_sets_nan_and_unsigned_extremes():
    identities = {
        "ReduceSum": 0,
        "ReduceProd": 1,
        "ReduceMax": -INF,
        "ReduceMin": INF,
        "ReduceLogSumExp": -INF,
    }
    words = extremes(np.uint32)
    assert_all_match(
        [
            *(
                case(op, f32(), dynamic=dynamic, expected=f32(y))
                for op, y in identities.items()
                for dynamic in (0, 1)
            ),
            case("ReduceMax", f32(1, NAN, 2), expected=f32(NAN)),
            case("ReduceMin", f32(NAN, 1), expected=f32(NAN)),
            case("ReduceMax", words, keepdims=0, expected=words.max()),
            case("ReduceMin", words, keepdims=0, expected=words.min()),
            case("ReduceMin", np.bool_([1, 0]), expected=np.bool_([0])),
        ]
    )


def test_indices_of_ties():
    last = "g (float[n,m] x) => (int64[?,?] y) { y = ArgMax<axis=1, select_last_index=1>(x) }"
    x = f32([1, 2, 2, 1])
    assert_all_match(
        [
            make_case(last, {"x": x}, expected=i64([2])),
            case("ArgMax", x, axis=-1, dynamic=True, expected=i64([1])),
            case("ArgMin", x, axis=1, select_last_index=1, dynamic={0: ["n", 4]}, expected=i64([3])),
            case("ArgMax", np.uint8([1, 200, 200]), expected=i64(1)),
            case("ArgMin", f32(INF, INF), expected=i64(0)),
        ]
    )


def test_a_product_that_drops_its_first_axes():
    assert_all_match(
        [
            case("ReduceProd", floats(2, 2, 1), opset=11, axes=[-3], keepdims=0),
            case("ReduceProd", floats(2, 3, 1, 2, 5), opset=16, axes=[0, 1], keepdims=0),
        ]
    )
