"""Elementwise ops as both dialects have them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tmpatch import DType, NotApplicable, Tensor, ops
from tmpatch.builder import elementwise
from tmpatch_passes.targets.dataflow.target import dataflow


@dataflow.spells(elementwise.pointwise)
def pointwise(
    name: str,
    operands: list[Tensor],
    concrete: Callable[..., Any],
    symbolic: Callable[..., Any] | None = None,
    dtype: DType | None = None,
    extra: tuple[Any, ...] = (),
) -> Tensor:
    """Both dialects stretch a dynamic dim that turns out to be 1 by themselves."""
    if all(x.is_static for x in operands):
        raise NotApplicable
    shape = ops.broadcast_shapes(*(x.shape for x in operands))
    return ops.aten(name, *operands, *extra, shape=shape, dtype=dtype or operands[-1].dtype)


@dataflow.spells(elementwise.extreme)
def extreme(name: str, a: Any, b: Any) -> Tensor:
    """NaN wins in both, so it takes no comparisons."""
    x, y = elementwise.promoted(a, b)
    if not x.dtype.is_float:
        raise NotApplicable
    return elementwise.pointwise(name, [x.widen(), y.widen()], getattr(np, name)).to(x.dtype)
