"""Arithmetic on broadcast operands."""

import numpy as np
import pytest

from e2e.harness import assert_all_match, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import INF, INTEGERS, NAN, UNSIGNED, extremes, f32, i64


def test_drawn_forms():
    assert_all_match(
        drawn(["Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Sum", "Mean", "Clip"], 3)
    )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_extremes_with_a_scalar_on_either_side(dtype):
    x, scalar = extremes(dtype), dtype(7)
    formulas = {"Sub": np.subtract, "Max": np.maximum, "Min": np.minimum, "Mod": np.mod}
    assert_all_match(
        case(op, a, b, constants=[side], expected=formula(a, b))
        for op, formula in formulas.items()
        for side, (a, b) in enumerate([(scalar, x), (x, scalar)])
    )


def test_unsigned_integers_above_the_signed_range():
    model = "g (uint8[2] a, uint8[2] b) => (uint8[2] y) { y = Div(a, b) }"
    cases = [make_case(model, {"a": np.uint8([200, 9]), "b": np.uint8([3, 250])}, expected=np.uint8([66, 0]))]
    for dtype in UNSIGNED:
        x = extremes(dtype)
        cases.append(case("Div", x, dtype(3), expected=x // 3))
        cases.append(case("Clip", x, dtype(2), x.max() - 1, expected=np.clip(x, 2, x.max() - 1)))
    assert_all_match(cases)


def test_nan_in_any_operand_is_kept():
    a, b = f32(NAN, 1, 7), f32(2, NAN, 3)
    assert_all_match(
        [
            case("Max", a, b, expected=f32(NAN, NAN, 7)),
            case("Min", a, b, a, expected=f32(NAN, NAN, 3)),
            case("Max", np.float32(2), a, constants=[0], expected=f32(NAN, 2, 7)),
            case("Min", a, np.float32(2), constants=[1], expected=f32(NAN, 1, 2)),
            case("Clip", a, np.float32(0), np.float32(6), constants=[1, 2], expected=f32(NAN, 1, 6)),
        ]
    )


def test_dynamic_dims_that_are_one_and_tensors_without_elements_or_axes():
    row, column = f32([1, 2, 3]), f32([10], [20])
    formulas = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Sum": np.add}
    assert_all_match(
        [
            *(case(op, row, column, dynamic=True, expected=f(row, column)) for op, f in formulas.items()),
            case("Add", floats(0, 3), row, expected=floats(0, 3)),
            case("Mul", floats(0, 3), row, dynamic=True, expected=floats(0, 3)),
            case("Sub", np.float32(1), np.float32(3), expected=np.float32(-2)),
        ]
    )


def test_exact_powers_remainders_and_a_lone_bound():
    clip = "g (float[2] x) => (float[2] y) { y = Clip<max=0.5>(x) }"
    assert_all_match(
        [
            case("Pow", i64(3, -1), i64(39, 1001), expected=i64(3**39, -1)),
            case("Pow", f32(-1, 2), i64(2**40 + 1, -2), expected=f32(-1, 0.25)),
            case("Mod", f32(1e10, -7), f32(3, INF), fmod=1, expected=f32(1, -7)),
            case("Mod", i64(2**62 + 1, -7), i64(3, 2), fmod=1, constants=[0, 1], expected=i64(2, -1)),
            make_case(clip, {"x": f32(-3, 3)}, opset=6, expected=f32(-3, 0.5)),
        ]
    )


@pytest.mark.parametrize("detour", ["size = Identity(n)", "real = Cast<to=1>(n) size = Cast<to=7>(real)"])
def test_negative_operands_in_a_computed_size(detour):
    def sized_by(formula, length):
        model = f"""g (float[n] x) => (float[?] y) <int64[1] two = {{2}}, int64[1] four = {{4}}> {{
            n = Shape(x) {detour} less = Sub(size, four) negative = Sub(less, two)
            part = {formula} length = Add(part, four) y = ConstantOfShape(length) }}"""
        return make_case(model, {"x": floats(3)}, expected=np.zeros(length, np.float32))

    assert_all_match(
        [
            sized_by("Div(negative, two)", 3),
            sized_by("Mod(negative, four)", 5),
            sized_by("Mod<fmod=1>(negative, two)", 3),
        ]
    )


def test_a_static_row_broadcasts_over_a_dynamic_batch():
    row, batch = f32([7, 5]), f32([2, 3], [4, 2], [5, 3])
    assert_all_match(
        case(
            "Mod",
            row.astype(dtype),
            batch.astype(dtype),
            fmod=fmod,
            opset=28,
            dynamic={1: ["n", 2]},
            expected=(row % batch).astype(dtype),
        )
        for dtype in (np.float32, np.int64)
        for fmod in (0, 1)
    )
