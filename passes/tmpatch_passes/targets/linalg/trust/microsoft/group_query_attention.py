"""What stock gets right and wrong of the ops in `microsoft/group_query_attention.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "GroupQueryAttention",
    "stock converts only some forms, and ignores several attributes",
    witness="""(float[1,2,16] q, float[1,2,8] k, int32[1] n = {1}, int32 t = {2})
        => (float[1,2,16] y, float[1,1,2,8] pk, float[1,1,2,8] pv)
        { y, pk, pv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, softcap=0.5>
            (q, k, k, , , n, t) }""",
    domain=MICROSOFT,
)
