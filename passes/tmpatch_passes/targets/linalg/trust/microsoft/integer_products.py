"""What stock gets wrong of the ops in `microsoft/integer_products.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "MatMulIntegerToFloat",
    NO_CONVERTER,
    witness="""(uint8[2,3] a, uint8[3,2] b, float s = {0.125}) => (float[2,2] y)
        { y = com.microsoft.MatMulIntegerToFloat(a, b, s, s) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "DynamicQuantizeMatMul",
    NO_CONVERTER,
    witness="""(float[2,3] a, uint8[3,2] b, float s = {0.125}) => (float[2,2] y)
        { y = com.microsoft.DynamicQuantizeMatMul(a, b, s) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "QGemm",
    NO_CONVERTER,
    witness="""(uint8[2,3] a, float s = {0.125}, uint8 z = {3}) => (float[2,2] y)
        { y = com.microsoft.QGemm<transB=1>(a, s, z, a, s, z) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "QAttention",
    NO_CONVERTER,
    witness="""(uint8[1,3,4] x, uint8[4,12] w, float[12] b, float s = {0.004}) => (float[1,3,4] y)
        { y = com.microsoft.QAttention<num_heads=2>(x, w, b, s, s) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "DynamicQuantizeLSTM",
    NO_CONVERTER,
    witness="""(float[3,1,2] x, uint8[1,2,8] w, float[1] s = {0.01}, uint8[1] z = {128}) => (float[3,1,1,2] y)
        { y = com.microsoft.DynamicQuantizeLSTM<hidden_size=2>(x, w, w, "", "", "", "", "", s, z, s, z) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "MatMulInteger16",
    NO_CONVERTER,
    witness="(int16[2,2] a) => (int32[2,2] y) { y = com.microsoft.MatMulInteger16(a, a) }",
    domain=MICROSOFT,
)
