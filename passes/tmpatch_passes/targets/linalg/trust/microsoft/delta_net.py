"""What stock gets wrong of the ops in `microsoft/delta_net.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.common import MICROSOFT, NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "GatedDeltaNet",
    NO_CONVERTER,
    witness="""(float[1,1,1,2] x) => (float[1,1,1,2] y)
        { y = com.microsoft.GatedDeltaNet<update_rule="linear">(x, x, x) }""",
    domain=MICROSOFT,
)
