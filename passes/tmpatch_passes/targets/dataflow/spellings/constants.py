"""Indices, masks and weights of interpolation depend only on shapes, so they are computed now and not by the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.graph import constants
from tmpatch.graph.builder import aten, creation
from tmpatch.graph.builder.tensor import FOLD_LIMIT, type_text
from tmpatch.graph.declared import parse_type
from tmpatch.graph.dtype import SIGNED_BY_BITS
from tmpatch.graph.trace import Value
from tmpatch_passes.targets.dataflow.common import plain
from tmpatch_passes.targets.dataflow.target import dataflow

_MOST_FOLDED = 1 << 14


def is_foldable(shape: Sequence[Size], *operands: Tensor) -> bool:
    sizes = [ops.product(shape), *(x.size for x in operands)]
    return all(x.is_constant for x in operands) and all(
        isinstance(n, int) and n <= _MOST_FOLDED for n in sizes
    )


@dataflow.spells(creation.fold)
def fold(
    function: Callable[..., Any], operands: Sequence[Tensor], shape: Sequence[Size], dtype: DType
) -> Tensor | None:
    if (
        not is_foldable(shape, *operands)
        or max(ops.product(shape), *(x.size for x in operands)) <= FOLD_LIMIT
    ):
        raise NotApplicable
    with np.errstate(all="ignore"):
        result = function(*(x.load() for x in operands))
    return None if result is None else ops.constant(np.asarray(result).reshape(tuple(shape)), dtype)


@dataclass(eq=False)
class _Filled:
    """The origin of a tensor that is too large to fold here, but that stock will fold."""

    element: Tensor


def is_filled_with(x: Tensor, test: Callable[[np.ndarray], np.ndarray]) -> bool:
    """Whether all its elements are known to pass the test."""
    x = x.origin.element if isinstance(x.origin, _Filled) else x
    return is_foldable(x.shape, x) and bool(test(x.load()).all())


@dataflow.spells("aten.broadcast_to")
def fill(x: Tensor, sizes: Sequence[Size], *, shape: Sequence[Size], dtype: DType) -> Tensor:
    if not x.is_constant or x.size != 1 or 0 in shape or not isinstance(ops.product(shape), int):
        raise NotApplicable
    filled = plain("broadcast_to", x, sizes, shape=shape, dtype=dtype)
    return Tensor(filled.shape, dtype, filled.value, origin=_Filled(x))


@dataflow.spells("aten.to.dtype")
def cast_filled(x: Tensor, *_: object, dtype: DType, **__: object) -> Tensor:
    """Stock would fold it into an unsigned constant."""
    if not isinstance(x.origin, _Filled):
        raise NotApplicable
    return ops.full(x.shape, x.origin.element.to(dtype), dtype)


@dataflow.spells("aten.arange.start_step")
def arange(start: int, end: Size, step: int, *_: object, shape: Sequence[Size], dtype: DType) -> Tensor:
    if not isinstance(end, int) or not is_foldable(shape):
        raise NotApplicable
    return ops.constant(np.arange(start, end, step), dtype)


@dataflow.spells(aten.literal)
def literal(attribute: Any, type: str) -> Value:
    """Stock cannot lower every unsigned constant, and MLIR cannot take one that is a resource on from StableHLO."""
    declared = parse_type(type)
    dtype, shape = declared.dtype, tuple(size or 0 for size in declared.shape or ())
    if dtype is None or not dtype.is_unsigned or 0 in shape:
        raise NotApplicable
    bits = SIGNED_BY_BITS[dtype.bits]
    if isinstance(attribute, np.ndarray):
        signed = ops.constant(attribute.astype(bits.numpy))
    elif constants.is_resource(attribute):
        signed = Tensor(shape, bits, aten.literal(constants.viewed(attribute, bits), type_text(shape, bits)))
    else:
        signed = ops.constant(constants.read(attribute, dtype, shape).astype(bits.numpy))
    # Stock would fold a cast into that very constant.
    return plain("bitwise_or.Tensor", signed, signed, shape=shape, dtype=dtype).value
