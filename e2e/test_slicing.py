"""Ops that cut, join, repeat and pad tensors."""

import numpy as np
from ml_dtypes import bfloat16

from e2e.harness import assert_all_match, make_case, single_node
from e2e.nodes import case, drawn, floats
from e2e.values import f32, i64


def test_drawn_forms():
    assert_all_match(drawn(["Slice", "Split", "Concat", "Tile", "Pad", "CenterCropPad", "Trilu"], 3))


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
            case(
                "Split", x, axis=1, num_outputs=4, outputs=4, dynamic=True, expected=np.split(x, [2, 4, 5], 1)
            ),
            case("Split", x, i64(0, 3), outputs=2, expected=[x[:0], x]),
        ]
    )


def test_pads():
    reflect = 'g (float[1,2,3,4] x, int64[8] p) => (float[1,2,6,7] y) { y = Pad<mode="reflect">(x, p) }'
    wrap = """g (float[1,2,3,4] x) => (float[1,2,6,7] y) <int64[8] p = {0, 0, 1, 2, 0, 0, 2, 1}>
        { y = Pad<mode="wrap">(x, p) }"""
    x, pads = floats(1, 2, 3, 4), i64(0, 0, 1, 2, 0, 0, 2, 1)
    padded = {mode: np.pad(x, pads.reshape(2, 4).T, mode) for mode in ("reflect", "wrap", "edge")}
    batch = {"constants": [1], "dynamic": {0: ["n", 2, 3, 4]}}
    assert_all_match(
        [
            make_case(reflect, {"x": x, "p": pads}, expected=padded["reflect"]),
            make_case(wrap, {"x": x}, expected=padded["wrap"]),
            *(case("Pad", x, pads, mode=mode, expected=y, **batch) for mode, y in padded.items()),
            case("Pad", f32(1, 2, 3), i64(-1, 1), np.float32(9), expected=f32(2, 3, 9)),
        ]
    )


def test_a_bfloat16_pad_value_that_is_known_only_at_run_time():
    y = f32(3, 1, 2).astype(bfloat16)
    assert_all_match([case("Pad", y[1:], i64(1, 0), y[0], constants=[1], expected=y)])


def test_a_reflection_under_iree():
    x, pads = floats(1, 2, 3, 4), i64(0, 0, 1, 1, 0, 0, 1, 1)
    padded = case("Pad", x, pads, mode="reflect", constants=[1], dynamic={0: ["n", 2, 3, 4]})
    assert_all_match([padded], backend="iree")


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
