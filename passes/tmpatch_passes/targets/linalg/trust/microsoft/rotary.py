"""What stock gets right and wrong of the ops in `microsoft/rotary.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "RotaryEmbedding",
    "stock converts only some forms, and takes no offset as position_ids",
    witness="""(float[1,3,8] x, int64[1] p = {1}, float[4,2] c, float[4,2] s) => (float[1,3,8] y)
        { y = com.microsoft.RotaryEmbedding(x, p, c, s) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "MRotaryEmbedding",
    NO_CONVERTER,
    witness="""(float[1,1,6] x, int64[3,1,1] p = {1, 0, 2}, float[4,3] c, float[4,3] s) => (float[1,1,6] y)
        { y = com.microsoft.MRotaryEmbedding<num_heads=1, mrope_section=[1, 1, 1]>(x, p, c, s) }""",
    domain=MICROSOFT,
)
