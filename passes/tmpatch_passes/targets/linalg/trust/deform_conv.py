"""What stock gets right and wrong of the ops in `standard/deform_conv.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "DeformConv",
    "stock converts only the 2-D form with even pads, and as loops over single elements",
    witness="(float[1,1,3,3] x, float[1,1,2,2] w, float[1,8,3,2] o) => (float[1,1,3,2] y)"
    " { y = DeformConv<pads=[1,0,0,0]>(x, w, o) }",
)
