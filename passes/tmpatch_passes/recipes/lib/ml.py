"""What the recipes of ai.onnx.ml share."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw

ML = "ai.onnx.ml"


def rows(d: Draw) -> np.ndarray:
    if d.op != "Imputer":
        d.widen(d.dtype())
    return d.values(d.integers(2, 1, 4), d.dtype())


def distinct_floats(d: Draw, count: int, low: float = -1, high: float = 1) -> list[float]:
    """Without ties, so that no two classes score the same."""
    return d.rng.uniform(low, high, count).tolist()


def post_transform(d: Draw) -> str | None:
    return d.pick(None, "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
