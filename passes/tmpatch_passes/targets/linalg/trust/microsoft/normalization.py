"""What stock gets right and wrong of the ops in `microsoft/normalization.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg


def _group_witness(op: str, operands: str) -> str:
    return f"""(float[1,1,1,2] x = {{1, 5}}, float[2] g = {{2, 3}}) => (float[1,1,1,2] y)
        <float[1,1,1,2] expected_y = {{0, 6}}>
        {{ y = com.microsoft.{op}<groups=1, activation=0, epsilon=0.0>({operands}) }}"""


linalg.fault(
    "SkipLayerNormalization",
    "stock converts only some combinations of inputs and outputs",
    witness="""(float[2,3,4] x, float[3,4] s, float[4] g) => (float[2,3,4] y)
        { y = com.microsoft.SkipLayerNormalization(x, s, g) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "SkipSimplifiedLayerNormalization",
    "stock converts only some combinations of inputs and outputs",
    witness="""(float[2,3,4] x, float[3,4] s, float[4] g) => (float[2,3,4] y, float[2,3,4] t)
        { y, , , t = com.microsoft.SkipSimplifiedLayerNormalization(x, s, g) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "SimplifiedLayerNormalization",
    "stock converts only the form with one output",
    witness="""(float[2,3,4] x, float[3,4] s) => (float[2,3,4] y, float[2,1,1] r)
        { y, r = SimplifiedLayerNormalization<axis=1>(x, s) }""",
    opset=17,
)
linalg.fault(
    "GatedRMSNorm",
    NO_CONVERTER,
    witness="(float[2,4] x, float[2] s) => (float[2,4] y) { y = com.microsoft.GatedRMSNorm(x, s, x) }",
    domain=MICROSOFT,
)
linalg.fault(
    "EmbedLayerNormalization",
    NO_CONVERTER,
    witness="""(int32[1,2] i = {2, 0}, float[3,4] w, float[4] g) => (float[1,2,4] y, int32[1] n)
        { y, n = com.microsoft.EmbedLayerNormalization(i, , w, w, , g, g) }""",
    domain=MICROSOFT,
)
linalg.fault("GroupNorm", NO_CONVERTER, witness=_group_witness("GroupNorm", "x, g, g"), domain=MICROSOFT)
linalg.fault(
    "SkipGroupNorm", NO_CONVERTER, witness=_group_witness("SkipGroupNorm", "x, g, g, x"), domain=MICROSOFT
)
linalg.fault(
    "QEmbedLayerNormalization",
    NO_CONVERTER,
    witness="""(int32[1,2] i = {2, 0}, uint8[3,4] w, uint8[4] g, float s = {0.125}, uint8 z = {3})
        => (float[1,2,4] y, int32[1] n)
        { y, n = com.microsoft.QEmbedLayerNormalization(i, , w, w, , g, g, , s, s, , s, s, z, z, , z, z) }""",
    domain=MICROSOFT,
)
