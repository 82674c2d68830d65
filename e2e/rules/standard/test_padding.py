"""Pad and CenterCropPad."""

import numpy as np
from ml_dtypes import bfloat16

from e2e.harness import assert_all_match, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import f32, i64


def test_drawn_forms():
    assert_all_match(drawn(["Pad", "CenterCropPad"], 3))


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
    assert_all_match([padded], to="iree")
