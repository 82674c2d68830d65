"""Convolutions, pools and their inverses."""

import numpy as np

from e2e.harness import assert_all_match, assert_left_to_stock, single_node
from e2e.nodes import case, drawn, floats

LENGTH = {0: [1, 4, "length"]}


def test_drawn_forms():
    ops = """Conv ConvTranspose CausalConvWithState Col2Im MaxUnpool MaxPool AveragePool LpPool
        GlobalAveragePool GlobalMaxPool GlobalLpPool LRN"""
    assert_all_match(drawn(ops.split(), 2))


def test_convolutions():
    x, w, bias = floats(2, 4, 5, 4), floats(6, 2, 3, 2), floats(6)
    assert_all_match(
        [
            case("Conv", floats(1, 2, 3, 4, 3), floats(2, 1, 2, 2, 2), floats(2), group=2, pads=[1, 0] * 3),
            case("Conv", x, w, bias, group=2, dynamic={2: [None]}),
            case("Conv", x, floats(6, 4, 3, 2), bias, dynamic={1: [None, 4, 3, 2]}),
            case("Conv", x, w, bias, group=2, strides=[2, 1], auto_pad="SAME_LOWER", dynamic=True),
            # A static operand whose sizes the dynamic ones must match.
            case("DeformConv", x, w, floats(2, 12, 3, 3), group=2, dynamic={0: [None] * 4}),
            case("ConvTranspose", x, floats(4, 3, 3, 2), bias, group=2, strides=[2, 3], dynamic=True),
            case("ConvTranspose", x, floats(4, 1, 3, 2), group=4, strides=[2, 2], pads=[0, 1, 1, 0]),
        ]
    )


def test_speech_convolutions_and_uneven_pads_under_iree():
    x, options = floats(1, 4, 9), {"dynamic": LENGTH, "constants": (1, 2)}
    assert_all_match(
        [
            case("Conv", x, floats(3, 4, 3), floats(3), dilations=[3], pads=[3, 3], **options),
            case("ConvTranspose", x, floats(4, 2, 8), floats(2), strides=[4], pads=[2, 2], **options),
            case("MaxPool", floats(1, 2, 4, 4), kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
        ],
        backend="iree",
    )


def test_pools():
    x, options = (
        floats(1, 2, 8),
        {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1},
    )
    assert_all_match(
        [
            # The last window hangs over the end. That counts only if it is dilated.
            case("AveragePool", x, oracle="onnxruntime", pads=[0, 0], **options),
            case("AveragePool", x, oracle="reference", dilations=[2], **options),
            case(
                "MaxPool", floats(2, 2, 3, 4), kernel_shape=[2, 2], outputs=2, storage_order=1, dynamic=True
            ),
            case("LRN", floats(1, 5, 2, 2), size=3, alpha=2.0, dynamic=True),
        ]
    )


def test_col2im():
    image, block = np.array([5, 5]), np.array([2, 2])
    options = {"strides": [1, 3], "dilations": [2, 1]}
    cases = [case("Col2Im", floats(1, 8, 6), image, block, constants=each, **options) for each in ((), (2,))]
    assert_all_match([*cases, case("Col2Im", floats(1, 4, 16), image, block, constants=(1, 2))])


def test_the_layers_of_ordinary_networks_are_left_to_stock():
    x, batch = floats(1, 4, 8, 8), {0: ["batch", 4, 8, 8]}
    for op, inputs, attributes in [
        ("Conv", [x, floats(4, 1, 3, 3), floats(4)], {"group": 4, "pads": [1] * 4}),
        ("ConvTranspose", [x, floats(4, 2, 2, 2)], {"strides": [2, 2]}),
        ("MaxPool", [x], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
        ("GlobalAveragePool", [x], {}),
    ]:
        assert_left_to_stock(single_node(op, inputs, dynamic=batch, **attributes)[0])
