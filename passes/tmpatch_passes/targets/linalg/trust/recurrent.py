"""What stock gets wrong of the ops in `standard/recurrent.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.target import linalg


def _witness(op: str, gates: int) -> str:
    return f"""(float[3,2,2] x, float[1,{2 * gates},2] w, float[1,{2 * gates},2] r, int32[2] n = {{3, 1}})
        => (float[3,1,2,2] y) {{ y = {op}<hidden_size=2>(x, w, r, "", n) }}"""


linalg.fault(
    "RNN",
    "stock ignores sequence_lens, and lacks dynamic dims and most options",
    witness=_witness("RNN", 1),
    opset=14,
)
linalg.fault(
    "GRU",
    "stock ignores sequence_lens, and lacks dynamic dims and most options",
    witness=_witness("GRU", 3),
    opset=14,
)
linalg.fault(
    "LSTM",
    "stock ignores sequence_lens and peepholes, and lacks dynamic dims and most options",
    witness=_witness("LSTM", 4),
    opset=14,
)
