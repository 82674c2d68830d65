"""Reductions as both dialects have them."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor
from tmpatch_passes.targets.dataflow.target import dataflow


@dataflow.spells("aten.mean.dim")
def mean(x: Tensor, axes: Sequence[int], keepdims: bool, _dtype: None, **_: object) -> Tensor:
    """Stock's decomposition reads a dynamic count out of the target's sight, where it cannot be refused."""
    return x.mean(axes, keepdims)
