"""One step of a training optimiser."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import case, drawn
from e2e.values import f32

TRAINING = {"domain": "ai.onnx.preview.training", "opset": 1}


def test_drawn_forms():
    assert_all_match(drawn([f"{TRAINING['domain']}.{op}" for op in ("Adagrad", "Momentum", "Adam")], 2))


def test_results_are_grouped_by_kind_and_the_first_step_is_undamped():
    options = {
        "alpha": 0.5,
        "beta": 0.25,
        "mode": "standard",
        "norm_coefficient": 0.0,
        "outputs": 4,
        **TRAINING,
    }
    tensors = f32([1], [2], [4], [8], [2], [6])
    answers = {0: f32([-1.5], [-3.5], [5], [11]), 1: f32([0], [-0.5], [2], [5])}
    assert_all_match(
        case("Momentum", np.float32(0.5), np.int64(step), *tensors, expected=list(y), **options)
        for step, y in answers.items()
    )
