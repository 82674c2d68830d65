"""What stock gets wrong of the ops in `microsoft/alignment.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "UnfoldTensor",
    NO_CONVERTER,
    witness="""(float[3] x) => (float[2,2] y) { y = com.microsoft.UnfoldTensor<size=2>(x) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "DynamicTimeWarping",
    NO_CONVERTER,
    witness="""(float[2,3] x) => (int32[2,n] y) { y = com.microsoft.DynamicTimeWarping(x) }""",
    domain=MICROSOFT,
)
