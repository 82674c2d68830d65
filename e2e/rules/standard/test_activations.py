"""Activation functions."""

import math

import numpy as np

from e2e.harness import assert_all_match, make_case, single_node
from e2e.nodes import case, drawn
from e2e.values import INF, NAN, f32


def test_drawn_forms():
    ops = """Relu LeakyRelu PRelu Elu Selu Celu ThresholdedRelu Shrink HardSigmoid HardSwish Softsign Softplus Mish
        Gelu Swish SwiGLU GeGLU"""
    assert_all_match(drawn(ops.split(), 2))


def test_every_float16_value():
    half = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    half = half[np.abs(half) < 500]
    x = half.astype(np.float64)
    negative = np.expm1(np.minimum(x, 0))
    formulas = [
        ("Elu", {}, np.where(x > 0, x, negative)),
        ("Elu", {"alpha": 30.0}, np.where(x > 0, x, 30 * negative)),
        ("Selu", {"alpha": 1.0, "gamma": 2.0}, 2 * np.where(x > 0, x, negative)),
        ("Celu", {"alpha": 2.0}, np.where(x > 0, x, 2 * np.expm1(np.minimum(x, 0) / 2))),
        ("Celu", {"alpha": 30.0}, np.where(x > 0, x, 30 * np.expm1(x / 30))),
        ("HardSigmoid", {"alpha": 0.3, "beta": 30.0}, np.clip(0.3 * x + 30, 0, 1)),
        ("HardSwish", {}, x * np.clip(x / 6 + 0.5, 0, 1)),
        ("Mish", {}, x * np.tanh(np.logaddexp(x, 0))),
        ("Gelu", {}, x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))),
    ]
    assert_all_match(
        case(op, half, opset=28, expected=y.astype(np.float16), **named) for op, named, y in formulas
    )


def test_extremes_and_slopes():
    assert_all_match(
        [
            case("Softplus", f32(-1000, 0, 89, 1e30), expected=f32(0, math.log(2), 89, 1e30)),
            case("Relu", f32(NAN, -INF, INF), expected=f32(NAN, 0, INF)),
            case("PRelu", f32(-1, 2, -3), f32(2), dynamic=True, expected=f32(-2, 2, -6)),
            case(
                "PRelu",
                -np.ones((1, 2, 2), np.float32),
                f32(2, 3),
                opset=6,
                expected=f32([[-2, -2], [-3, -3]]),
            ),
        ]
    )


def test_softplus_of_a_small_constant():
    x = np.float32([[-3, 0.5], [2, 30]])
    assert_all_match(
        [
            make_case(*single_node("Softplus", [x], opset=22, constants=[0]), expected=np.logaddexp(x, 0)),
            single_node("Mish", [x], opset=22, constants=[0]),
        ]
    )
