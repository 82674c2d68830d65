"""Conversions between element types."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

from e2e.harness import assert_all_match, assert_matches, make_case
from e2e.nodes import case, drawn
from e2e.values import INF, NAN, UNSIGNED, extremes, f32


def test_drawn_forms():
    assert_all_match(drawn(["Cast", "CastLike"], 6))


def test_unsigned_values_above_the_signed_range():
    assert_all_match(
        [
            case("Cast", f32(200, 3), to=TensorProto.UINT8, expected=np.uint8([200, 3])),
            case("Cast", f32(4e9), to=TensorProto.UINT32, expected=np.uint32([4e9])),
            case("CastLike", np.int16([-1]), np.uint16([0]), expected=np.uint16([65535])),
            *(
                case("Cast", x, to=TensorProto.DOUBLE, expected=x.astype(np.float64))
                for x in map(extremes, UNSIGNED)
            ),
        ]
    )


def test_nan_is_true_and_overflow_is_infinite():
    assert_all_match(
        [
            case("Cast", f32(NAN, 0, 0.5), to=TensorProto.BOOL, expected=np.bool_([1, 0, 1])),
            case("Cast", np.float64([1e9, 1.5]), to=TensorProto.FLOAT16, expected=np.float16([INF, 1.5])),
        ]
    )


def test_cast_like_takes_a_round_mode():
    model = """g (float[3] x) => (float[3] y) <float8e8m0[1] like = {127}> {
        power = CastLike<round_mode="%s">(x, like)
        y = Cast<to=1>(power) }"""
    powers = {"up": f32(16, 32, 32), "down": f32(8, 16, 16), "nearest": f32(8, 16, 32)}
    feeds = {"x": f32(10.5, 19.5, 24)}
    assert_all_match(make_case(model % mode, feeds, expected=[y], opset=24) for mode, y in powers.items())


def test_a_cast_to_four_bits_rounds_ties_to_even():
    """As ONNX's notes on the type say. onnxruntime rounds ties away from 0, and onnx.reference drops fractions."""
    text = "g (float[7] x) => (int4[7] y) { y = Cast<to=22>(x) }"
    x = np.float32([-1.5, -0.6, -0.5, 0.4, 0.6, 2.5, 6.7])
    assert_matches(text, {"x": x}, expected=np.int8([-2, -1, 0, 0, 1, 2, 7]).astype(ml_dtypes.int4), opset=21)
