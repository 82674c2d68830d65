"""The target itself."""

from __future__ import annotations

from tmpatch import IreeBackend
from tmpatch_passes.patterns.log_softmax import fuse_log_softmax
from tmpatch_passes.targets.iree.passes.barriers import keep_apart
from tmpatch_passes.targets.linalg import linalg

iree = linalg.derive(
    "iree",
    summary="IREE on any device, and right on linalg too; used where no target is named",
    patterns=[fuse_log_softmax],
    options={"apart": ()},
    passes=[keep_apart],
    backend=IreeBackend(to_torch=linalg.backend.to_torch, short_to_torch=linalg.backend.short_to_torch),
)
