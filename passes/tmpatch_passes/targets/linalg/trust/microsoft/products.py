"""What stock gets wrong of the ops in `microsoft/products.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg


def _on(call: str) -> str:
    return f"(float[3,2] a, float[3,4] b) => (float[2,4] y) {{ y = com.microsoft.{call}(a, b) }}"


linalg.fault(
    "FusedMatMul", "stock ignores alpha", witness=_on("FusedMatMul<transA=1, alpha=0.5>"), domain=MICROSOFT
)
linalg.fault("TransposeMatMul", NO_CONVERTER, witness=_on("TransposeMatMul<transA=1>"), domain=MICROSOFT)
linalg.fault(
    "FusedGemm", NO_CONVERTER, witness=_on('FusedGemm<transA=1, activation="Relu">'), domain=MICROSOFT
)
linalg.fault(
    "GemmFastGelu",
    NO_CONVERTER,
    witness="""(float[1,2] x = {1, 2}, float[2,1] w = {3, -1}) => (float[1,1] y)
        <float[1,1] expected_y = {0.841192}> { y = com.microsoft.GemmFastGelu(x, w) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "CDist",
    NO_CONVERTER,
    witness='(float[2,3] a, float[4,3] b) => (float[2,4] y) { y = com.microsoft.CDist<metric="euclidean">(a, b) }',
    domain=MICROSOFT,
)
linalg.fault(
    "LinearAttention",
    NO_CONVERTER,
    witness="""(float[1,3,4] q, float[1,3,2] k) => (float[1,3,4] y, float[1,1,2,2] s)
        { y, s = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=1, update_rule="linear">(q, k, k) }""",
    domain=MICROSOFT,
)
