"""The gradients of gathers and slices, and the Concat and Split that undo one another."""

from e2e.harness import assert_all_match
from e2e.nodes import contrib, floats
from e2e.slopes import backward, slopes
from e2e.values import f32, i64

X, SHAPE = floats(3, 4), i64(3, 4)


def test_what_is_read_twice_gets_both_gradients():
    g, rows, places = floats(3, 2), i64([0, 0], [-1, 2], [3, 1]), i64([0, 1], [2, 3], [0, 1])
    twice, window = i64(-1, 3), (i64(-1), i64(0), i64(1), i64(-2))
    assert_all_match(
        [
            backward("GatherGrad", SHAPE, twice, g, axis=1, gives=slopes("Gather", [g], X, twice, axis=1)),
            backward(
                "GatherElementsGrad",
                g,
                SHAPE,
                rows,
                axis=1,
                gives=slopes("GatherElements", [g], X, rows, axis=1),
            ),
            backward("GatherNDGrad", SHAPE, places, g[:, 0], gives=slopes("GatherND", [g[:, 0]], X, places)),
            backward("SliceGrad", g, SHAPE, *window, constants=[4], gives=slopes("Slice", [g], X, *window)),
        ]
    )


def test_concat_gives_the_lengths_that_split_takes():
    parts, whole = [f32([1, 2]), f32([3])], f32([1, 2, 3])
    assert_all_match(
        [
            contrib("ConcatTraining", *parts, axis=1, outputs=2, dynamic=True, expected=[whole, i64(2, 1)]),
            contrib("SplitTraining", whole, i64(2, 1), axis=1, outputs=2, expected=parts),
        ]
    )
