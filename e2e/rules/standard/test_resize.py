"""Resize and Upsample, one axis at a time."""

import numpy as np

from e2e.harness import assert_all_match, assert_matches, single_node
from e2e.nodes import case, drawn, floats, op_count

X = floats(1, 2, 5, 4)

SCALES = np.array([1, 1, 1.5, 2], np.float32)


def test_drawn_forms():
    assert_all_match(drawn(["Resize", "Upsample"], 2))


def test_every_version_of_resizing():
    assert_all_match(
        [
            case("Upsample", X, opset=7, scales=SCALES.tolist()),
            case("Upsample", X, SCALES, opset=9, mode="linear", constants=(1,)),
            case("Resize", X, SCALES, opset=10, mode="linear", dynamic={0: [None] * 4}),
            case("Resize", X, None, None, np.array([2, 3]), axes=[2, 3], mode="cubic", antialias=1),
        ]
    )


def test_ir_does_not_grow_with_the_input():
    def node(n):
        return single_node(
            "Resize", [floats(1, 1, n, n), None, SCALES], constants=(2,), antialias=1, mode="linear"
        )

    assert op_count(node(64)[0]) == op_count(node(640)[0])


def test_a_place_just_below_the_last_element():
    """In float32, 47 * (1 / 47) is less than 1."""
    text = """g (float[1,1,1,2] x) => (float[1,1,1,48] y) <int64[4] sizes = {1, 1, 1, 48}> {
        y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , sizes) }"""
    expected = np.linspace(3, 5, 48, dtype=np.float32).reshape(1, 1, 1, 48)
    assert_matches(text, {"x": np.float32([[[[3, 5]]]])}, expected=expected)
