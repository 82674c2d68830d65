"""What stock gets wrong of the ops in `microsoft/activations.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg


def _on(call: str) -> str:
    return f"(float[2,3] x, float[3] b, float[2,1] g) => (float[2,3] y) {{ y = com.microsoft.{call} }}"


linalg.fault(
    "Gelu",
    "stock takes it for the standard's op, and so skips it before opset 20",
    witness=f'<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]> witness {_on("Gelu(x)")}',
    domain=MICROSOFT,
)
linalg.fault("BiasGelu", NO_CONVERTER, witness=_on("BiasGelu(x, b)"), domain=MICROSOFT)
linalg.fault("FastGelu", NO_CONVERTER, witness=_on("FastGelu(x, b)"), domain=MICROSOFT)
linalg.fault("QuickGelu", NO_CONVERTER, witness=_on("QuickGelu(x)"), domain=MICROSOFT)
linalg.fault(
    "BiasSplitGelu",
    NO_CONVERTER,
    witness="""(float[1,1,2] x = {1, 0}, float[2] b = {1, 1}) => (float[1,1,1] y)
        <float[1,1,1] expected_y = {1.68269}> { y = com.microsoft.BiasSplitGelu(x, b) }""",
    domain=MICROSOFT,
)
linalg.fault(
    "BiasAdd",
    NO_CONVERTER,
    witness="""(float[1,1,2] x = {1, 2}, float[2] b = {10, 20}) => (float[1,1,2] y)
        <float[1,1,2] expected_y = {12, 24}> { y = com.microsoft.BiasAdd(x, b, x) }""",
    domain=MICROSOFT,
)
linalg.fault("ScaledSiLU", NO_CONVERTER, witness=_on("ScaledSiLU<alpha=0.5>(x)"), domain=MICROSOFT)
linalg.fault("GatedAdd", NO_CONVERTER, witness=_on("GatedAdd(x, x, g)"), domain=MICROSOFT)
linalg.fault(
    "LinearAttentionGate", NO_CONVERTER, witness=_on("LinearAttentionGate(x, b, b)"), domain=MICROSOFT
)
