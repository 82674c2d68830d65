"""Mathematical functions of one tensor."""

import math

import numpy as np
import pytest

from e2e.harness import assert_all_match, make_case
from e2e.nodes import case, drawn
from e2e.values import INF, NAN, f32, i64
from tmpatch.testing.compare import Tolerance


def test_drawn_forms():
    ops = """Exp Log Sqrt Floor Ceil Round Tanh Sigmoid Sin Cos Tan Asin Acos Atan Abs Erf Neg Sign Reciprocal Log1p
        Expm1 Erfc Cosh Sinh Asinh Acosh Atanh"""
    assert_all_match(drawn(ops.split(), 1))


def test_integers_nan_zero_and_ties():
    assert_all_match(
        [
            make_case(
                "g (uint8[2] x) => (uint8[2] y) { y = Abs(x) }",
                {"x": np.uint8([200, 9])},
                expected=np.uint8([200, 9]),
            ),
            make_case(
                "g (float[1] x) => (float[1] y) { y = Erf(x) }",
                {"x": f32(0.5)},
                opset=9,
                expected=f32(math.erf(0.5)),
            ),
            case("Neg", i64(2**63 - 1), expected=i64(1 - 2**63)),
            case("Sign", f32(NAN, -2, 0), expected=f32(NAN, -1, 0)),
            case("Sign", np.uint16([40000, 0]), expected=np.uint16([1, 0])),
            case("Reciprocal", f32(0, NAN, 2), expected=f32(INF, NAN, 0.5)),
            case("Round", f32(0.5, 1.5, -2.5), expected=f32(0, 2, -2)),
        ]
    )


def test_hyperbolic_functions_at_the_ends_of_their_range():
    values = {
        "Cosh": (np.cosh, f32(89, -89)),
        "Sinh": (np.sinh, f32(89, -89)),
        "Acosh": (np.arccosh, f32(1, 1e30)),
    }
    assert_all_match(case(op, x, expected=formula(x)) for op, (formula, x) in values.items())


@pytest.mark.parametrize("to", [None, "iree"])
def test_asinh_does_not_cancel(to):
    x = f32(-1e4, -300, 1e30)
    assert_all_match([case("Asinh", x, expected=np.arcsinh(x))], to=to)


def test_the_functions_that_keras_writes_at_any_opset():
    def check(op, formula, x, rtol):
        text = f"g ({'double' if x.itemsize == 8 else 'float'}[N] x) => (y) {{ y = {op}(x) }}"
        expected = np.vectorize(formula)(np.float64(x)).astype(x.dtype)
        return make_case(text, {"x": x}, expected=expected, opset=15, tolerance=Tolerance(rtol=rtol, atol=0))

    assert_all_match(
        [
            check("Erfc", math.erfc, np.float32([*np.linspace(-9, 9, 99), INF, -INF]), 1e-5),
            check("Erfc", math.erfc, np.linspace(-9, 26, 99), 1e-12),
            case("Erfc", np.float16([0, 1]), expected=np.float16([1, math.erfc(1)])),
            check("Expm1", math.expm1, f32(1e-9, 2), 1e-6),
            check("Log1p", math.log1p, f32(1e-9, 2), 1e-6),
        ]
    )
