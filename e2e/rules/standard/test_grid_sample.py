"""GridSample, and AffineGrid, which makes its grids."""

import numpy as np

from e2e.harness import assert_all_match, single_node
from e2e.nodes import case, drawn, floats, op_count

X = floats(1, 2, 5, 4)


def test_drawn_forms():
    assert_all_match(drawn(["GridSample", "AffineGrid"], 2))


def test_a_grid_far_outside_reads_zeros():
    grid = np.array([[[[1e9, 0], [0, -1e9]]]], np.float32)
    assert_all_match([case("GridSample", X, grid, expected=np.zeros((1, 2, 1, 2), np.float32))])


def test_cubic_sampling_of_a_volume_is_a_loop():
    inputs = [floats(2, 2, 4, 3, 2), floats(2, 2, 1, 3, 3)]
    assert_all_match([case("GridSample", *inputs, mode="cubic", dynamic=True)])
    cubic, linear = (
        op_count(single_node("GridSample", inputs, mode=mode)[0]) for mode in ("cubic", "linear")
    )
    assert cubic < 2 * linear
