"""What stock gets wrong of the ops in `standard/roi.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "RoiAlign",
    "stock does not lower it to linalg",
    witness="(float[1,1,4,4] x, float[1,4] r = {0, 0, 2, 3}, int64[1] b = {0}) => (float[1,1,1,1] y)"
    " { y = RoiAlign(x, r, b) }",
)
linalg.fault(
    "MaxRoiPool",
    "stock unrolls over boxes and bins, and mishandles a bin that is empty",
    witness="(float[1,1,4,4] x, float[n1,5] r = {0, 0, 0, 2, 3}) => (float[n1,1,2,2] y)"
    " { y = MaxRoiPool<pooled_shape=[2,2]>(x, r) }",
    opset=1,
)
