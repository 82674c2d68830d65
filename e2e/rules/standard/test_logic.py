"""Comparisons, selection, and logical and bitwise ops."""

import numpy as np
import pytest

from e2e.harness import assert_all_match, assert_matches, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import INF, INTEGERS, NAN, extremes, f32


def test_drawn_forms():
    ops = """Less Greater LessOrEqual GreaterOrEqual Equal And Or Xor Not BitwiseAnd BitwiseOr BitwiseXor BitwiseNot
        BitShift Where IsNaN IsInf"""
    assert_all_match(drawn(ops.split(), 2))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_extremes_with_a_scalar_on_either_side(dtype):
    x, scalar = extremes(dtype), dtype(7)
    formulas = {
        "BitwiseAnd": np.bitwise_and,
        "BitwiseOr": np.bitwise_or,
        "BitwiseXor": np.bitwise_xor,
        "Less": np.less,
    }
    assert_all_match(
        case(op, a, b, constants=[side], expected=formula(a, b))
        for op, formula in formulas.items()
        for side, (a, b) in enumerate([(scalar, x), (x, scalar)])
    )


def test_booleans_nan_and_shifts():
    itself = "g (float[2] x) => (bool[2] y) { y = Equal(x, x) }"
    flags, words = np.bool_([0, 1]), np.uint32([2**31, 2**31])
    assert_all_match(
        [
            make_case(itself, {"x": f32(NAN, 1)}, expected=flags),
            case("GreaterOrEqual", f32(NAN, 1), np.float32(1), expected=flags),
            case("IsInf", f32(INF, -INF), detect_positive=0, expected=flags),
            case("And", np.True_, flags, constants=[0], expected=flags),
            case("Xor", flags, np.True_, constants=[1], expected=~flags),
            case("Or", flags[:1], flags, dynamic=True, expected=flags),
            case("BitShift", words, np.uint32([1, 33]), direction="RIGHT", expected=np.uint32([2**30, 0])),
            case(
                "BitShift", words, np.uint32(31), direction="RIGHT", constants=[1], expected=np.uint32([1, 1])
            ),
        ]
    )


@pytest.mark.parametrize(
    "body",
    [
        "y = Where(c, a, a)",
        "p = Abs(a) q = Abs(a) y = Where(c, p, q)",
        "p = Constant<value_float=2.0>() q = Constant<value=float {2}>() y = Where(c, p, q)",
    ],
)
def test_where_broadcasts_two_equal_sides(body):
    model = f"g (bool[2,3] c, float[3] a) => (float[2,3] y) {{ {body} }}"
    feeds = {"c": floats(2, 3) > 0, "a": f32(2, 2, 2)}
    assert_matches(model, feeds, expected=np.full((2, 3), 2, np.float32))
