"""onnxruntime's own ops on images."""

import numpy as np

from e2e.harness import assert_all_match, assert_refused, single_node
from e2e.nodes import MICROSOFT, contrib, drawn, floats

IMAGES = floats(2, 4, 3, 5)


def test_drawn_forms():
    assert_all_match(drawn(["com.microsoft.FusedConv"], 3))


def test_rarer_ops():
    pixels = (floats(1, 5, 4, 2) * 127).astype(np.int8)
    assert_all_match([contrib("NhwcMaxPool", pixels, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)])


def test_an_unknown_activation_is_refused():
    model, _ = single_node("FusedConv", [IMAGES, floats(1, 4, 1, 1)], activation="Mish", **MICROSOFT)
    assert_refused(model, "'Mish' is none of")
