"""Ops that cut, join and repeat tensors."""

import numpy as np

from e2e.harness import assert_all_match, make_case, single_node
from e2e.nodes import case, drawn, floats
from e2e.values import i64


def test_drawn_forms():
    assert_all_match(drawn(["Slice", "Split", "Concat", "Tile", "Trilu"], 3))


def test_slices_and_splits():
    by_input = """g (float[3,5] x) => (float[3,3] y) <int64[1] from = {1}, int64[1] to = {4}, int64[1] axes = {1}>
        { y = Slice(x, from, to, axes) }"""
    by_attribute = "g (float[3,5] x) => (float[3,3] y) { y = Slice<axes=[1], starts=[1], ends=[4]>(x) }"
    split = "g (float[3,5] x) => (float[3,1] a, float[3,4] b) { a, b = Split<axis=1, split=[1, 4]>(x) }"
    x, far = floats(3, 5), 2**63 - 1
    assert_all_match(
        [
            make_case(by_input, {"x": x}, opset=11, expected=x[:, 1:4]),
            make_case(by_attribute, {"x": x}, opset=9, expected=x[:, 1:4]),
            make_case(split, {"x": x}, opset=11, expected=[x[:, :1], x[:, 1:]]),
            case("Slice", x, i64(far), i64(-far - 1), i64(-1), i64(-2), expected=x[:, ::-2]),
            case("Slice", x, i64(9, -2), i64(far, far), dynamic=True, constants=[1, 2], expected=x[9:, -2:]),
            case("Split", x, axis=1, num_outputs=3, outputs=3, dynamic=True, expected=np.split(x, [2, 4], 1)),
            case("Split", x, i64(0, 3), outputs=2, expected=[x[:0], x]),
        ]
    )


def test_empty_operands_and_results():
    x = floats(2, 3)
    assert_all_match(
        [
            case("Concat", x[:0], x, axis=0, expected=x),
            case("Tile", x, i64(0, 2), expected=floats(0, 6)),
            case("Tile", x[:1], i64(2, 2), dynamic={0: [None, None]}, expected=np.tile(x[:1], (2, 2))),
            case("Trilu", x, np.int64(-9), upper=0, dynamic=True, expected=x * 0),
        ]
    )


def test_concat_counts_the_length_of_an_input_that_is_empty_on_another_axis():
    inputs = [np.zeros((0, 1, 3), np.uint8), np.zeros((0, 2, 3), np.uint8)]
    node = single_node("Concat", inputs, constants=[1], dynamic=True, axis=-2)
    assert_all_match([make_case(*node, expected=np.zeros((0, 3, 3), np.uint8))])
