"""Ops that read a tensor at computed indices."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import case, drawn, floats
from e2e.values import f32, i64


def test_drawn_forms():
    assert_all_match(drawn(["Gather", "GatherElements", "GatherND"], 4))


def test_negative_scalar_and_no_indices():
    x = f32([1, 2, 3], [4, 5, 6])
    assert_all_match(
        [
            case("Gather", x, np.int64(-1), axis=-1, dynamic=True, expected=f32(3, 6)),
            case("Gather", x, i64(), expected=floats(0, 3)),
            case("GatherElements", x, i64([-1], [0]), axis=1, opset=11, expected=f32([3], [4])),
            case(
                "GatherND",
                x,
                i64([-1, -3], [0, 2]),
                dynamic={0: [None] * 2, 1: [None, 2]},
                expected=f32(4, 3),
            ),
            case("GatherND", x, i64([-1], [0]), batch_dims=1, dynamic={0: [None, 3]}, expected=f32(3, 4)),
        ]
    )
