"""The gradients of convolutions, pools and Resize."""

import numpy as np

from e2e.harness import assert_all_match, assert_refused, make_case, single_node
from e2e.nodes import floats
from e2e.slopes import backward, forward, slopes
from e2e.values import f32

X = floats(1, 2, 5, 4)


def test_convolutions_and_resize():
    def convolution(op, **attributes):
        w, b = floats(2, 1, 2, 3), floats(2)
        g = floats(*forward(op, X, w, b, **attributes)[0].shape)
        return backward(
            f"{op}Grad", g, X, w, gives=slopes(op, [g], X, w, b, of=(0, 1, 2), **attributes), **attributes
        )

    g, scales = floats(1, 2, 10, 6), f32(1, 1, 2, 1.5)
    resized = slopes("Resize", [g], X, None, scales, mode="linear")
    assert_all_match(
        [
            convolution("Conv", group=2, strides=[2, 1], pads=[1, 0, 0, 1], dilations=[2, 1]),
            convolution("ConvTranspose", group=2, strides=[2, 1], pads=[1, 0, 1, 0]),
            backward("ResizeGrad", g, X, None, scales, mode="linear", constants=[3], gives=resized),
        ]
    )


def test_a_pool_is_found_in_the_graph_or_else_its_declared_shape_counts():
    window, g = {"kernel_shape": [3, 2], "strides": [2, 1]}, floats(1, 2, 2, 3)
    spelt = "<kernel_shape = [3, 2], strides = [2, 1]>"
    expected = [slopes(op, [g], X, **window)[0][0] for op in ("MaxPool", "AveragePool")]
    found = f"""g (float[N,2,H,W] x, float[N,2,?,?] y_grad) => (of_max, of_mean, y) {{
        peaks, places = MaxPool{spelt}(x)
        y = AveragePool{spelt}(x)
        of_max = MaxPoolGrad{spelt}(y_grad, places)
        of_mean = AveragePoolGrad{spelt}(y_grad)
    }}"""
    declared = f"""g (float[1,2,2,3] dy, int64[1,2,2,3] places) => (float[1,2,5,4] of_max, float[1,2,5,4] of_mean) {{
        of_max = MaxPoolGrad{spelt}(dy, places)
        of_mean = AveragePoolGrad{spelt}(dy)
    }}"""
    places = forward("MaxPool", X, outputs=2, **window)[1]
    assert_all_match(
        [
            make_case(
                found, {"x": X, "y_grad": g}, expected=[*expected, *forward("AveragePool", X, **window)]
            ),
            make_case(declared, {"dy": g, "places": places}, expected=expected),
        ]
    )
    alone, _ = single_node("AveragePoolGrad", [np.ones((1, 1, 2), np.float32)], kernel_shape=[2])
    assert_refused(alone, "its forward pool is not in the graph")
