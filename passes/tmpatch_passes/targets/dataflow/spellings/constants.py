"""Constants, in the forms that both lowerings take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import (
    SIGNED_BY_BITS,
    Value,
    as_signed_literal,
    is_foldable,
    literal,
    parse_type,
    plain,
    producer,
    type_text,
)
from tmpatch_passes.targets.dataflow.target import dataflow


def filling(x: Tensor) -> Tensor | None:
    """The one element of a tensor that is too large to fold here, but that stock will fold."""
    call = producer(x)
    if (
        call is None
        or call.name not in ("aten.broadcast_to", "onnx.Expand")
        or not x.is_static
        or 0 in x.shape
    ):
        return None
    element: Tensor = call.arguments[0]
    return element if element.is_constant and element.size == 1 else None


def is_filled_with(x: Tensor, test: Callable[[np.ndarray], np.ndarray]) -> bool:
    """Whether all its elements are known to pass the test."""
    x = x if (element := filling(x)) is None else element
    return is_foldable(x.shape, x) and bool(test(x.load()).all())


@dataflow.spells("aten.to.dtype")
def cast_filled(x: Tensor, *_: object, dtype: DType, **__: object) -> Tensor:
    """Stock would fold it into an unsigned constant."""
    if (element := filling(x)) is None:
        raise NotApplicable
    return ops.full(x.shape, element.to(dtype), dtype)


@dataflow.spells("aten.arange.start_step")
def arange(start: int, end: Size, step: int, *_: object, shape: Sequence[Size], dtype: DType) -> Tensor:
    if not isinstance(end, int) or not is_foldable(shape):
        raise NotApplicable
    return ops.constant(np.arange(start, end, step), dtype)


@dataflow.spells(literal)
def unsigned_literal(attribute: Any, type: str) -> Value:
    """Stock cannot lower every unsigned constant, and MLIR cannot take one that is a resource on from StableHLO."""
    declared = parse_type(type)
    dtype, shape = declared.dtype, tuple(size or 0 for size in declared.shape or ())
    if dtype is None or not dtype.is_unsigned or 0 in shape:
        raise NotApplicable
    bits = SIGNED_BY_BITS[dtype.bits]
    signed = Tensor(shape, bits, literal(as_signed_literal(attribute, dtype, shape), type_text(shape, bits)))
    # Stock would fold a cast into that very constant.
    return plain("bitwise_or.Tensor", signed, signed, shape=shape, dtype=dtype).value
