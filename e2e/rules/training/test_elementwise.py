"""The gradients of activations, and the sums that undo broadcasting."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import MICROSOFT, contrib, floats
from e2e.slopes import backward, forward, slopes
from e2e.values import f32, i64

X, G, BIAS = floats(2, 2, 3) * 2, floats(2, 2, 3, seed=1), floats(3)


def test_gradients_from_the_input():
    def of(op, *others, **options):
        return slopes(op, [G], X, *others, **options)

    assert_all_match(
        [
            backward("ReluGrad", G, X, gives=of("Relu"), dynamic=True),
            backward("SinGrad", G, X, gives=of("Sin"), standard=True),
            backward("GeluGrad", G, X, gives=of("Gelu")),
            backward("BiasGeluGrad_dX", G, X, BIAS, gives=of("BiasGelu", BIAS, **MICROSOFT)),
            backward("FastGeluGrad", G, X, gives=of("FastGelu", **MICROSOFT)),
            backward("BiasFastGeluGrad_dX", G, X, BIAS, gives=of("FastGelu", BIAS, **MICROSOFT)),
            backward("QuickGeluGrad", G, X, alpha=0.5, gives=of("QuickGelu", alpha=0.5, **MICROSOFT)),
            backward("DivGrad", G, X, BIAS + 2, gives=of("Div", BIAS + 2, of=(0, 1))),
        ]
    )


def test_gradients_from_the_result():
    def from_result(name, op, opset=21, **attributes):
        (y,), gives = forward(op, X, opset=opset, **attributes), slopes(op, [G], X, opset=opset, **attributes)
        return backward(name, G, y, gives=gives, **attributes)

    assert_all_match(
        [
            from_result("SigmoidGrad", "Sigmoid"),
            from_result("TanhGrad", "Tanh"),
            from_result("LeakyReluGrad", "LeakyRelu", alpha=0.25),
            from_result("SoftmaxGrad_13", "Softmax", axis=1),
            from_result("LogSoftmaxGrad_13", "LogSoftmax", axis=1),
            from_result("SoftmaxGrad", "Softmax", 11, axis=1),
            from_result("LogSoftmaxGrad", "LogSoftmax", 11, axis=1),
        ]
    )


def test_masks_scales_and_sums():
    g, kept, quarter = f32(3, 6, 9), np.array([True, False, True]), np.float32(0.25)
    codes = {"quant_min": 0, "quant_max": 3, "outputs": 2}
    assert_all_match(
        [
            contrib("DropoutGrad", g, kept, quarter, np.True_, expected=f32(4, 0, 12)),
            contrib(
                "FakeQuant", f32(0.6, 4, -0.4), f32(0.5), f32(1), **codes, expected=[f32(0.5, 1, -0.5), kept]
            ),
            contrib("FakeQuantGrad", g, kept, expected=f32(3, 0, 9)),
            contrib("Scale", g, i64(3), scale_down=1, expected=f32(1, 2, 3)),
            contrib("Scale", g, f32(2), expected=f32(6, 12, 18)),
            contrib(
                "BroadcastGradientArgs", i64(2, 1, 4), i64(3, 1), outputs=2, expected=[i64(1), i64(2, 0)]
            ),
            contrib("ReduceSumTraining", X, i64(0, 2), keepdims=0, constants=[1], expected=X.sum((0, 2))),
        ]
    )
