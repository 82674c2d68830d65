"""What stock gets wrong of the ops in `microsoft/blockwise.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "MatMulNBits",
    NO_CONVERTER,
    witness="""(float[2,16] a, uint8[3,1,4] b, float[3,1] s) => (float[2,3] y)
        { y = com.microsoft.MatMulNBits<K=16, N=3, bits=2, block_size=16>(a, b, s) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "MatMulBnb4",
    NO_CONVERTER,
    witness="""(float[2,8] a, uint8[16] b, float[2] s) => (float[2,4] y)
        { y = com.microsoft.MatMulBnb4<K=8, N=4, block_size=16, quant_type=1>(a, b, s) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "GatherBlockQuantized",
    NO_CONVERTER,
    witness="""(uint8[3,8] x, int64[2] i = {2, 0}, float[3,1] s) => (float[2,16] y)
        { y = com.microsoft.GatherBlockQuantized<block_size=16>(x, i, s) }""",
    domain=MICROSOFT,
)
