"""Conversions between element types."""

import numpy as np
from onnx import TensorProto

from e2e.harness import assert_all_match, make_case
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
