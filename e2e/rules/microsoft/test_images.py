"""onnxruntime's own ops on images."""

import numpy as np

from e2e.harness import assert_all_match, assert_refused, single_node
from e2e.nodes import MICROSOFT, case, contrib, drawn, floats

IMAGES = floats(2, 4, 3, 5)


def test_drawn_forms():
    assert_all_match(drawn(["com.microsoft.FusedConv"], 3))


def test_rarer_ops():
    pixels = (floats(1, 5, 4, 2) * 127).astype(np.int8)
    assert_all_match([contrib("NhwcMaxPool", pixels, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)])


def test_an_unknown_activation_is_refused():
    model, _ = single_node("FusedConv", [IMAGES, floats(1, 4, 1, 1)], activation="Mish", **MICROSOFT)
    assert_refused(model, "'Mish' is none of")


def test_crops_of_a_size_that_only_a_run_shows():
    """A box that is upside down, one that leaves the image, and one that is not a number."""
    boxes = np.float32([[0.9, 0.1, 0.2, 0.7], [-0.3, 0.5, 1, 1.2], [np.nan, 0, 1, 1]])
    inputs = IMAGES, boxes, np.int32([1, 0, 0])
    options = {"constants": [1, 2], "extrapolation_value": 7.0}
    assert_all_match(
        [
            contrib("CropAndResize", *inputs, np.int32([3, 4]), dynamic={0: [None] * 4}, **options),
            contrib("CropAndResize", *inputs, np.int32([1, 3]), mode="nearest", **options),
        ]
    )


def test_nhwc_conv_is_conv_with_the_channels_last():
    w, bias, options = (
        floats(6, 2, 2, 3),
        floats(6),
        {"group": 2, "strides": [1, 2], "auto_pad": "SAME_LOWER"},
    )
    (y,) = case("Conv", IMAGES, w, bias, **options).expected
    x, w, y = (np.moveaxis(each, 1, -1).copy() for each in (IMAGES, w, y))
    assert_all_match([contrib("NhwcConv", x, w, bias, expected=y, **options)])
