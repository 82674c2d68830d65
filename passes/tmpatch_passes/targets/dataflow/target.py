"""The target itself. It is no back end of its own."""

from __future__ import annotations

from tmpatch_passes.targets.dataflow.passes.precision import avoid_float64
from tmpatch_passes.targets.linalg import linalg

dataflow = linalg.derive(
    "dataflow",
    summary="One straight line of tensor ops, with no loops, branches or assertions",
    # Indices, masks and weights of interpolation depend only on shapes, so they are not left to the device.
    options={
        "unroll_limit": 1024,
        "while_limit": 0,
        "partial": False,
        "fold_limit": 1 << 14,
        "narrow_arithmetic": True,
        "runner": "",
    },
    passes=[avoid_float64],
)
