"""Contrib ops that the standard has since taken in, under the same name."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import contrib, drawn, floats

X, BIAS = floats(2, 3, 4), floats(4)

IMAGES = floats(2, 4, 3, 5)


def test_drawn_forms():
    assert_all_match(drawn(["com.microsoft.CausalConvWithState"], 3))


def test_rarer_ops():
    assert_all_match(
        [
            contrib("Trilu", X, np.array(1), upper=0),
            contrib("GatherND", X, np.array([[1, 2], [0, 0]], np.int32)),
            contrib("Range", np.array([1], np.int32), np.array([6], np.int32)),
            contrib("GridSample", IMAGES, floats(2, 2, 2, 2) * 2, mode="bicubic", padding_mode="reflection"),
        ]
    )
