"""The target itself."""

from __future__ import annotations

from tmpatch_passes.patterns import FLOAT_FUSIONS
from tmpatch_passes.patterns.qdq import fuse_qdq
from tmpatch_passes.targets.iree import iree
from tmpatch_passes.targets.iree.target import LAST_PASSES
from tmpatch_passes.targets.iree_cpu.passes.dispatches import dispatch_kernels
from tmpatch_passes.targets.iree_cpu.passes.kernels import fuse_into_kernels
from tmpatch_passes.targets.iree_cpu.passes.layout import keep_channels_last

iree_cpu = iree.derive(
    "iree-cpu",
    summary="IREE on a CPU, with kernels of our own; used by compile",
    options={"features": ("host",)},
    patterns=[fuse_qdq, *FLOAT_FUSIONS],
    passes=[keep_channels_last, fuse_into_kernels, dispatch_kernels, *LAST_PASSES],
    without=LAST_PASSES,
)
iree_cpu.trusts_only("Constant", otherwise="its ops go into kernels")
