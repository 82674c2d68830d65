"""What stock gets wrong of the ops in `standard/linear_attention.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "LinearAttention",
    NO_CONVERTER,
    witness="""(float[1,3,4] q, float[1,3,2] k) => (float[1,3,4] y, float[1,1,2,2] s)
        { y, s = LinearAttention<q_num_heads=2, kv_num_heads=1, update_rule="linear">(q, k, k) }""",
    opset=27,
)
