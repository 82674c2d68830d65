"""The target itself."""

from __future__ import annotations

from tmpatch_passes.patterns import FLOAT_FUSIONS
from tmpatch_passes.targets.iree import iree
from tmpatch_passes.targets.iree_cpu.passes.layout import keep_channels_last
from tmpatch_passes.targets.linalg.passes.weights import fold_weights

iree_cpu = iree.derive(
    "iree-cpu",
    summary="IREE on a CPU, in its fastest forms; used by compile",
    patterns=FLOAT_FUSIONS,
    passes=[keep_channels_last, fold_weights],
)
