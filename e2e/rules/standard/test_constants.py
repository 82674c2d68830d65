"""Ops that make a tensor from attributes and sizes alone."""

import numpy as np

from e2e.harness import assert_all_match, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import f32, i64


def test_drawn_forms():
    assert_all_match(drawn(["Constant", "ConstantOfShape", "Range", "EyeLike"], 4))


def test_fills_keep_their_exact_value():
    narrow = """g (int64[1] s) => (float[?] y)
        { small = ConstantOfShape<value=float8e4m3fn[1] {56}>(s) y = Cast<to=1>(small) }"""
    large = 2**53 + 1
    assert_all_match(
        [
            case("ConstantOfShape", i64(2), value=i64(large), constants=[0], expected=i64(large, large)),
            case("ConstantOfShape", i64(2), value=np.uint8([200]), expected=np.uint8([200, 200])),
            case("ConstantOfShape", i64(0, 3), expected=floats(0, 3)),
            case("ConstantOfShape", i64(), expected=np.float32(0)),
            make_case(narrow, {"s": i64(2)}, expected=f32(1, 1)),
        ]
    )


def test_ranges_and_diagonals_without_elements():
    up_to_size = """g (float[n] x) => (int64[?] y) <int64 zero = {0}, int64 one = {1}>
        { size = Size(x) y = Range(zero, size, one) }"""
    assert_all_match(
        [
            case("Range", *i64(5, 1, 2), expected=i64()),
            case("Range", *i64(5, 0, -2), expected=i64(5, 3, 1)),
            case("Range", *f32(5, 1, 2), expected=f32()),
            *(make_case(up_to_size, {"x": floats(n)}, expected=np.arange(n)) for n in (0, 3)),
            case("EyeLike", floats(2, 3), k=5, dynamic=True, expected=np.zeros((2, 3), np.float32)),
        ]
    )
