"""The target itself."""

from __future__ import annotations

from tmpatch_passes.targets.iree import iree

iree_cpu = iree.derive("iree-cpu", summary="IREE on a CPU, in its fastest forms; used by compile")
