"""One step of a training optimiser, on any number of parameters at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import Draw, recipe


@recipe("Adagrad Adam Momentum", domain="ai.onnx.preview.training")
def optimiser(d: Draw) -> None:
    dtype = d.dtype(2)
    shapes = [d.shape(1, 3, empty=False) for _ in range(d.integer(1, 2))]
    # The weights, their gradients, and then the state; a sum of squares is positive.
    lows = {"Adagrad": (-3, -3, 0.1), "Adam": (-3, -3, -3, 0.1), "Momentum": (-3, -3, -3)}[d.op]
    choices = {
        "alpha": 0.75,
        "beta": 0.5,
        "norm_coefficient": 0.125,
        "norm_coefficient_post": 0.25,
        "epsilon": 0.01,
        "decay_factor": 0.25,
    }
    named: dict[str, Any] = {
        name: d.maybe(value, 1 if d.op == "Momentum" else 0.6) for name, value in choices.items()
    }
    d.results(
        np.array(0.125, dtype),
        np.array(d.integer(0, 3)),
        *(d.values(shape, dtype, low) for low in lows for shape in shapes),
        outputs=len(shapes) * (len(lows) - 1),
        mode=d.pick("standard", "nesterov"),
        **named,
    )
