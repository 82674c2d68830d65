"""What stock gets wrong of the ops in `standard/grid_sample.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "GridSample",
    "stock has few of the modes, rounds ties wrongly, and reads out of bounds for a grid far outside",
    witness="(float[1,1,3,3] x, float[1,2,2,2] grid) => (float[1,1,2,2] y)"
    ' { y = GridSample<padding_mode="border">(x, grid) }',
)
linalg.fault(
    "AffineGrid",
    NO_CONVERTER,
    witness="(float[1,2,3] t) => (float[1,2,3,2] y) <int64[4] s = {1, 1, 2, 3}> { y = AffineGrid(t, s) }",
)
