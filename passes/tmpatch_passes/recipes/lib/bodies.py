"""Small bodies for ops with a subgraph."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import Draw, Value


def number(d: Draw) -> Any:
    """A type that the arithmetic in the bodies has at this opset."""
    return d.pick(np.float32, np.float32, np.float64, *[np.int32, np.int64] * (d.opset >= 7))


def step(d: Draw, a: Value, b: Value) -> Value:
    return d.node(a, b, op=d.pick("Add", "Sub", "Mul"))
