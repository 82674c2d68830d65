"""Ops that pick elements by their values."""

import numpy as np

from e2e.harness import assert_all_match, assert_matches, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import NAN, f32, i64


def test_drawn_forms():
    assert_all_match(drawn(["TopK", "NonZero", "Compress", "Unique", "NonMaxSuppression"], 2))


def test_ties_unsigned_values_and_no_results():
    unique = "g (float[4] x) => (float[?] y) { y = Unique(x) }"
    assert_all_match(
        [
            make_case(unique, {"x": f32(2, 1, 2, 3)}, opset=11, expected=f32(1, 2, 3)),
            case("TopK", f32(1, 3, 3, 1), i64(3), outputs=2, expected=[f32(3, 3, 1), i64(1, 2, 0)]),
            case("TopK", np.uint8([1, 200]), i64(1), outputs=2, expected=[np.uint8([200]), i64(1)]),
            case("TopK", f32(1, 2), i64(0), outputs=2, expected=[f32(), i64()]),
            case("NonZero", f32(NAN, 0, 2), constants=[0], expected=i64([0, 2])),
            case("NonZero", f32([0, 0]), dynamic=True, expected=i64([], [])),
            case("Compress", f32(1, 2, 3), np.bool_([0, 1]), expected=f32(2)),
        ]
    )


def test_suppression_in_each_batch_and_class():
    model = """g (float[2,5,4] boxes, float[2,2,5] scores) => (int64[?,?] y) <int64[1] most = {2}, float[1] iou = {0.1}>
        { y = NonMaxSuppression(boxes, scores, most, iou) }"""
    assert_matches(model, {"boxes": floats(2, 5, 4), "scores": floats(2, 2, 5)}, oracle="onnxruntime")
