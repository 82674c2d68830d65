"""What stock gets wrong of the ops in `microsoft/standardized.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

_REASON = "stock takes it for the standard's op, whatever the model's opset"


def _at_opset_10(graph: str) -> str:
    return f'<ir_version: 5, opset_import: ["": 10, "com.microsoft": 1]> witness {graph}'


linalg.fault(
    "Trilu",
    _REASON,
    witness=_at_opset_10("(float[2,3] x) => (float[2,3] y) { y = com.microsoft.Trilu(x) }"),
    domain=MICROSOFT,
)
linalg.fault(
    "GatherND",
    _REASON,
    witness=_at_opset_10(
        "(float[2,3] x, int32[1,1] i = {1}) => (float[1,3] y) { y = com.microsoft.GatherND(x, i) }"
    ),
    domain=MICROSOFT,
)
linalg.fault(
    "Range",
    _REASON,
    witness=_at_opset_10("(int32 a = {1}, int32 b = {4}) => (int32[?] y) { y = com.microsoft.Range(a, b) }"),
    domain=MICROSOFT,
)
linalg.fault(
    "GridSample",
    _REASON,
    witness="(float[1,1,3,3] x, float[1,2,2,2] grid) => (float[1,1,2,2] y)"
    ' { y = com.microsoft.GridSample<padding_mode="border">(x, grid) }',
    domain=MICROSOFT,
)
linalg.fault(
    "CausalConvWithState",
    NO_CONVERTER,
    witness="(float[1,2,4] x, float[2,1,3] w) => (float[1,2,4] y, float[1,2,2] s)"
    " { y, s = com.microsoft.CausalConvWithState(x, w) }",
    domain=MICROSOFT,
)
