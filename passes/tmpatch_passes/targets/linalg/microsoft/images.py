"""What stock gets wrong of the ops in `microsoft/images.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "FusedConv",
    NO_CONVERTER,
    witness="(float[1,1,3,3] x, float[1,1,2,2] w) => (float[1,1,2,2] y)"
    ' { y = com.microsoft.FusedConv<activation="Relu">(x, w) }',
    domain=MICROSOFT,
)
linalg.fault(
    "NhwcMaxPool",
    NO_CONVERTER,
    witness="(uint8[1,3,3,2] x) => (uint8[1,2,2,2] y) { y = com.microsoft.NhwcMaxPool<kernel_shape=[2,2]>(x) }",
    domain=MICROSOFT,
)
