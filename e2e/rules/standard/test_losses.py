"""Classification losses."""

import numpy as np

from e2e.harness import assert_all_match, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import f32, i64


def test_drawn_forms():
    assert_all_match(drawn(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], 4))


def test_the_mean_is_over_the_weights_of_the_labels_that_count():
    weighted = (
        "g (float[4,3] x, int64[4] t, float[3] w) => (float y) { y = SoftmaxCrossEntropyLoss(x, t, w) }"
    )
    x, labels, weights = floats(4, 3), i64(0, 2, 1, 2), f32(0.25, 1.5, 3)
    losses = np.log(np.exp(x).sum(1)) - x[range(4), labels]
    assert_all_match(
        [
            make_case(
                weighted,
                {"x": x, "t": labels, "w": weights},
                expected=np.average(losses, weights=weights[labels]),
            ),
            case("SoftmaxCrossEntropyLoss", x, labels, ignore_index=2, expected=losses[labels != 2].mean()),
            case(
                "SoftmaxCrossEntropyLoss",
                x,
                labels,
                weights,
                reduction="sum",
                expected=losses @ weights[labels],
            ),
            case("NegativeLogLikelihoodLoss", x, i64(9, 9, 1, 9), ignore_index=9, expected=-x[2, 1]),
        ]
    )
