"""What stock gets wrong of the ops in `microsoft/attention.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "Attention",
    "stock takes it for the standard's op of that name",
    witness="""(float[1,3,4] x, float[4,12] w, float[12] b) => (float[1,3,4] y)
        { y = com.microsoft.Attention<num_heads=2>(x, w, b) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "MultiHeadAttention",
    NO_CONVERTER,
    witness="""(float[1,3,4] q, float[1,2,4] k) => (float[1,3,4] y)
        { y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "DecoderMaskedMultiHeadAttention",
    NO_CONVERTER,
    witness="""(float[1,1,4] q, float[1,2,3,2] k) => (float[1,1,4] y)
        { y = com.microsoft.DecoderMaskedMultiHeadAttention<num_heads=2>(q, k, k) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "RelativePositionBias",
    NO_CONVERTER,
    witness="""(float[4,1] table = {1, 2, 3, 4}) => (float[1,1,2,2] y)
        <int64 n = {2}, float[1,1,2,2] expected_y = {1, 4, 2, 1}>
        { y = com.microsoft.RelativePositionBias<max_distance=4, is_bidirectional=1>(table, n, n) }""",
    domain=MICROSOFT,
)
