"""Conv, ConvTranspose and CausalConvWithState."""

from e2e.harness import assert_all_match, assert_left_to_stock, assert_matches, single_node
from e2e.nodes import case, drawn, floats

LENGTH = {0: [1, 4, "length"]}


def test_drawn_forms():
    assert_all_match(drawn(["Conv", "ConvTranspose", "CausalConvWithState"], 2))


def test_convolutions():
    x, w, bias = floats(2, 4, 5, 4), floats(6, 2, 3, 2), floats(6)
    assert_all_match(
        [
            case("Conv", floats(1, 2, 3, 4, 3), floats(2, 1, 2, 2, 2), floats(2), group=2, pads=[1, 0] * 3),
            case("Conv", x, w, bias, group=2, dynamic={2: [None]}),
            case("Conv", x, floats(6, 4, 3, 2), bias, dynamic={1: [None, 4, 3, 2]}),
            case("Conv", x, w, bias, group=2, strides=[2, 1], auto_pad="SAME_LOWER", dynamic=True),
            case("ConvTranspose", x, floats(4, 3, 3, 2), bias, group=2, strides=[2, 3], dynamic=True),
            case("ConvTranspose", x, floats(4, 1, 3, 2), group=4, strides=[2, 2], pads=[0, 1, 1, 0]),
        ]
    )


def test_a_padded_input_of_a_transposed_convolution_with_strides():
    assert_matches(
        """g (float[1,2,3,W] x, float[2,3,3,3] w) => (y) <int64[8] amounts = {0, 0, 1, 2, 0, 0, 1, 2}> {
        padded = Pad(x, amounts) y = ConvTranspose<strides=[2,2]>(padded, w) }""",
        dims={"W": 4},
    )


def test_speech_convolutions_under_iree():
    x, options = floats(1, 4, 9), {"dynamic": LENGTH, "constants": (1, 2)}
    assert_all_match(
        [
            case("Conv", x, floats(3, 4, 3), floats(3), dilations=[3], pads=[3, 3], **options),
            case("ConvTranspose", x, floats(4, 2, 8), floats(2), strides=[4], pads=[2, 2], **options),
        ],
        to="iree",
    )


def test_the_layers_of_ordinary_networks_are_left_to_stock():
    x, batch = floats(1, 4, 8, 8), {0: ["batch", 4, 8, 8]}
    for op, inputs, attributes in [
        ("Conv", [x, floats(4, 1, 3, 3), floats(4)], {"group": 4, "pads": [1] * 4}),
        ("ConvTranspose", [x, floats(4, 2, 2, 2)], {}),
    ]:
        assert_left_to_stock(single_node(op, inputs, dynamic=batch, **attributes)[0])
