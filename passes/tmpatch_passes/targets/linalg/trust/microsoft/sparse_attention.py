"""What stock gets wrong of the ops in `microsoft/sparse_attention.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "SparseAttention",
    NO_CONVERTER,
    witness="""(float[1,1,2] x = {1, 2}, float[1,1,1,2] past) => (float[1,1,2] y)
        <int32[1,2] rows = {0, 1}, int32[1,1] columns = {0}, int32[1] n = {1}, float[1,1,2] expected_y = {1, 2}> {
        y, k, v = com.microsoft.SparseAttention<num_heads=1, kv_num_heads=1, sparse_block_size=1>(
            x, x, x, past, past, rows, columns, n, n) }""",
    domain=MICROSOFT,
)
