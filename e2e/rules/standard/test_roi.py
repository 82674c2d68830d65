"""Pools over boxes that are data."""

import numpy as np

from e2e.harness import assert_all_match, single_node
from e2e.nodes import drawn, floats, op_count

X = floats(1, 2, 5, 4)


def test_drawn_forms():
    assert_all_match(drawn(["RoiAlign", "MaxRoiPool"], 2))


def test_ir_does_not_grow_with_the_input():
    def node(n):
        return single_node("RoiAlign", [X, floats(n, 4), np.zeros(n, np.int64)], output_height=2)

    assert op_count(node(64)[0]) == op_count(node(640)[0])
