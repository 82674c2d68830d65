"""Elementwise ops as both dialects have them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.graph.builder import elementwise
from tmpatch_passes.targets.dataflow.common import plain
from tmpatch_passes.targets.dataflow.target import dataflow
from tmpatch_passes.targets.linalg.common import are_static


@dataclass(eq=False)
class _Repeated:
    """The origin of a broadcast. An elementwise op takes the source instead, which needs no dynamic size."""

    source: Tensor


@dataflow.spells("aten.broadcast_to")
def broadcast_to(x: Tensor, sizes: Sequence[Size], *, shape: Sequence[Size], dtype: DType) -> Tensor:
    if are_static(sizes) or 0 in shape:
        raise NotApplicable
    repeated = plain("broadcast_to", x, sizes, shape=shape, dtype=dtype)
    return Tensor(repeated.shape, dtype, repeated.value, origin=_Repeated(x))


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
    lean = [
        x.origin.source if isinstance(x.origin, _Repeated) and x.origin.source.dtype is x.dtype else x
        for x in operands
    ]
    if ops.broadcast_shapes(*(x.shape for x in lean)) == shape:
        operands = lean
    return ops.aten(name, *operands, *extra, shape=shape, dtype=dtype or operands[-1].dtype)


@dataflow.spells(elementwise.extreme)
def extreme(name: str, a: Any, b: Any) -> Tensor:
    """NaN wins in both, so it takes no comparisons."""
    x, y = elementwise.promoted(a, b)
    if not x.dtype.is_float:
        raise NotApplicable
    return elementwise.pointwise(name, [x.widen(), y.widen()], getattr(np, name)).to(x.dtype)


@dataflow.spells("aten.logical_and")
def logical_and(a: Tensor, b: Tensor, *, shape: Sequence[Size], **_: object) -> Tensor:
    """A count that has run out ends an unrolled loop, whatever else its condition asks."""
    return _decided(False, a, b, shape)


@dataflow.spells("aten.logical_or")
def logical_or(a: Tensor, b: Tensor, *, shape: Sequence[Size], **_: object) -> Tensor:
    return _decided(True, a, b, shape)


def _decided(flag: bool, a: Tensor, b: Tensor, shape: Sequence[Size]) -> Tensor:
    if ops.product(shape) != 1 or not any(x.is_constant and x.load().item() == flag for x in (a, b)):
        raise NotApplicable
    return ops.full(shape, flag, ops.BOOL)
