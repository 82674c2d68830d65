"""What stock gets wrong of the ops in `microsoft/experts.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "MoE",
    NO_CONVERTER,
    witness="""(float[1,2] x, float[1,2] scores, float[2,2,2] w) => (float[1,2] y)
        { y = com.microsoft.MoE<activation_type="silu">(x, scores, w, , w) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "QMoE",
    NO_CONVERTER,
    witness="""(float[1,2] x, float[1,2] scores, uint8[2,2,1] w, float[2,2] scales) => (float[1,2] y)
        { y = com.microsoft.QMoE<activation_type="silu">(x, scores, w, scales, , w, scales) }""",
    domain=MICROSOFT,
)
