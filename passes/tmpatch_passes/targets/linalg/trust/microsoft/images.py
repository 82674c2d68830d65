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
linalg.fault(
    "NhwcConv",
    NO_CONVERTER,
    witness="""(float[1,1,2,2] x = {1, 2, 3, 4}, float[1,1,1,2] w = {1, 10}) => (float[1,1,2,1] y)
        <float[1,1,2,1] expected_y = {21, 43}> { y = com.microsoft.NhwcConv(x, w) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "CropAndResize",
    NO_CONVERTER,
    witness="""(float[1,1,3,3] x) => (float[1,1,2,2] y)
        <float[1,4] box = {0.1, 0.2, 0.8, 0.9}, int32[1] image = {0}, int32[2] size = {2, 2}>
        { y = com.microsoft.CropAndResize(x, box, image, size) }""",
    domain=MICROSOFT,
)
