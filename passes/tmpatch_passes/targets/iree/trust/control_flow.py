"""The branches that IREE can have as they are."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Graph, Tensor
from tmpatch_passes.targets.iree.target import iree
from tmpatch_passes.targets.linalg.trust import control_flow


@iree.converts("If")
def if_(condition: Tensor, *, then_branch: Graph, else_branch: Graph, results: Sequence[Tensor]) -> bool:
    """A dynamic result needs the copies of our own spelling."""
    is_trusted = control_flow.if_(condition, then_branch=then_branch, else_branch=else_branch)
    return is_trusted and all(x.is_static for x in results)
