"""Elementwise ops as both dialects have them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import extreme, pointwise, producer, promoted
from tmpatch_passes.targets.dataflow.target import dataflow
from tmpatch_passes.targets.linalg.common import are_static


def _unrepeated(x: Tensor) -> Tensor:
    """The operand of a broadcast to a dynamic shape. An elementwise op takes that instead, and needs no size."""
    call = producer(x)
    if call is None or call.name != "aten.broadcast_to" or are_static(call.arguments[1]):
        return x
    source: Tensor = call.arguments[0]
    return source if source.dtype is x.dtype and 0 not in x.shape else x


@dataflow.spells(pointwise)
def stretching_pointwise(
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
    lean = list(map(_unrepeated, operands))
    if ops.broadcast_shapes(*(x.shape for x in lean)) == shape:
        operands = lean
    return ops.aten(name, *operands, *extra, shape=shape, dtype=dtype or operands[-1].dtype)


@dataflow.spells(extreme)
def extreme_of_floats(name: str, a: Any, b: Any) -> Tensor:
    """NaN wins in both, so it takes no comparisons."""
    x, y = promoted(a, b)
    if not x.dtype.is_float:
        raise NotApplicable
    return pointwise(name, [x.widen(), y.widen()], getattr(np, name)).to(x.dtype)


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
