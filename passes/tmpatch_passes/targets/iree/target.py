"""The target itself."""

from __future__ import annotations

from tmpatch import IreeBackend
from tmpatch_passes.patterns.log_softmax import fuse_log_softmax
from tmpatch_passes.targets.iree.passes.barriers import keep_apart
from tmpatch_passes.targets.iree.passes.hiding import hide_constants_from_sums, hide_permutations_from_gathers
from tmpatch_passes.targets.linalg import linalg

LAST_PASSES = (hide_constants_from_sums, hide_permutations_from_gathers)
"""They are for the ops that IREE itself computes, so a target with kernels runs them after its own."""

iree = linalg.derive(
    "iree",
    summary="IREE on any device, and right on linalg too; used where no target is named",
    patterns=[fuse_log_softmax],
    options={"apart": ()},
    passes=[keep_apart, *LAST_PASSES],
    backend=IreeBackend(to_torch=linalg.backend.to_torch, short_to_torch=linalg.backend.short_to_torch),
)
