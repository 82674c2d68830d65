"""Ops that write into a tensor at computed indices."""

import numpy as np
from ml_dtypes import bfloat16

from e2e.harness import assert_all_match
from e2e.nodes import case, drawn, floats
from e2e.values import f32, i64


def test_drawn_forms():
    assert_all_match(
        drawn(["Scatter", "ScatterElements", "ScatterND", "TensorScatter", "OneHot", "ReverseSequence"], 3)
    )


def test_negative_and_repeated_indices():
    x, places, updates = f32(1, 2), i64(-1, 1), f32(3, 7)
    answers = {"add": 12, "mul": 42, "max": 7, "min": 2, "mean": 4}
    assert_all_match(
        [
            case("Scatter", x, i64(-1), f32(5), opset=9, expected=f32(1, 5)),
            *(
                case(op, x, indices, updates, opset=29, reduction=reduction, expected=f32(1, y))
                for op, indices in [("ScatterElements", places), ("ScatterND", places[:, None])]
                for reduction, y in answers.items()
            ),
        ]
    )


def test_scatter_nd_where_data_and_updates_are_static_in_different_dims():
    x, places, updates = floats(3, 2, 4), i64([2], [0]), floats(2, 2, 4)
    y = np.stack([updates[1], x[1], updates[0]])
    shapes = [{0: [3, None, 4], 2: [2, 2, None]}, {0: [None] * 3}, {2: [None] * 3}, {1: [None, 1]}]
    assert_all_match(case("ScatterND", x, places, updates, dynamic=each, expected=y) for each in shapes)


def test_one_hot_with_equal_large_unsigned_or_bfloat16_values():
    places, depth, large = i64(0, -1), np.int64(2), 2**53 + 1
    values = [f32(2, 2), i64(2, 2), i64(1, large), np.uint8([1, 200])]
    assert_all_match(
        [
            *(
                case("OneHot", places, depth, v, constants=[1, 2], expected=v[np.eye(2, dtype=int)])
                for v in values
            ),
            case(
                "OneHot",
                places,
                depth,
                f32(0, 1).astype(bfloat16),
                opset=28,
                expected=np.eye(2, dtype=bfloat16),
            ),
            case("OneHot", places, depth, f32(2, 2), expected=f32([2, 2], [2, 2])),
            case("OneHot", places, depth, f32(0, 1), opset=9, expected=f32([1, 0], [0, 0])),
            case("OneHot", f32(-0.5), depth, f32(0, 1), expected=f32([1, 0])),
        ]
    )


def test_reversing_none_some_or_all_of_a_sequence():
    x, y = f32(*[[1, 2, 3]] * 3), f32([1, 2, 3], [2, 1, 3], [3, 2, 1])
    assert_all_match(
        case("ReverseSequence", x, i64(0, 2, 3), batch_axis=0, time_axis=1, dynamic=dynamic, expected=y)
        for dynamic in (False, True, {0: ["n", "t"], 1: ["n"]})
    )


def test_an_unsigned_constant_that_fills_the_whole_cache():
    update = np.uint64([[[2**64 - 2], [7]]])
    assert_all_match([case("TensorScatter", update * 0, update, constants=[1], opset=24, expected=update)])
