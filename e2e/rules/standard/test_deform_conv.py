"""DeformConv: a convolution whose taps are moved by data."""

import ml_dtypes
import numpy as np

from e2e.harness import assert_all_match, assert_matches, make_case, single_node
from e2e.nodes import case, drawn, floats


def test_drawn_forms():
    assert_all_match(drawn(["DeformConv"], 2))


def test_deformable_convolution_of_bfloat16_with_a_bias():
    shapes = [(1, 2, 1, 4), (4, 1, 1, 2), (1, 8, 1, 4), (4,)]
    inputs = [floats(*shape).astype(ml_dtypes.bfloat16) for shape in shapes]
    options = {"opset": 22, "group": 2, "offset_group": 2, "pads": [0, 0, 0, 1]}
    (wide,) = make_case(
        *single_node("DeformConv", [x.astype(np.float32) for x in inputs], **options)
    ).expected
    assert_matches(*single_node("DeformConv", inputs, **options), expected=wide.astype(ml_dtypes.bfloat16))


def test_a_static_operand_beside_dynamic_ones():
    x, w = floats(2, 4, 5, 4), floats(6, 2, 3, 2)
    assert_all_match(
        [
            # A static operand whose sizes the dynamic ones must match.
            case("DeformConv", x, w, floats(2, 12, 3, 3), group=2, dynamic={0: [None] * 4}),
        ]
    )
