"""Conversions. TOSA's integers have no sign, and int64 converts only to and from int32 and bool."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch import DType, NotApplicable, Tensor, ops
from tmpatch.builder import aten, casting
from tmpatch.ir import constants
from tmpatch.ir.declared import parse_type
from tmpatch.ir.dtype import SIGNED_BY_BITS
from tmpatch.ir.trace import Value
from tmpatch_passes.targets.dataflow.common import plain
from tmpatch_passes.targets.tosa.division import exact
from tmpatch_passes.targets.tosa.target import tosa


@tosa.spells("aten.to.dtype")
def to(x: Tensor, *_: object, dtype: DType, **__: object) -> Tensor:
    source = x.dtype
    if source.is_unsigned:
        return _from_unsigned(_cast(x, SIGNED_BY_BITS[source.bits]), dtype)
    if dtype.is_unsigned:
        return _cast(x.to(SIGNED_BY_BITS[dtype.bits]), dtype)
    if source is ops.I64 and dtype.is_float and dtype is not ops.F64:
        low = x.to(ops.I32)
        high = (x >> 32).to(ops.I32).to(ops.F32) + (low < 0).to(ops.F32)
        return (high * 2.0**32 + low.to(ops.F32)).to(dtype)
    if source.is_float and dtype.is_integer:
        x = exact(x)
        return _to_int64(x.widen()) if dtype is ops.I64 and source is not ops.F64 else _cast(x, dtype)
    if ops.I64 in (source, dtype) and {source, dtype} & {ops.I8, ops.I16}:
        return x.to(ops.I32).to(dtype)
    return _cast(x, dtype)


def _cast(x: Tensor, dtype: DType) -> Tensor:
    if x.is_static:
        return plain("to.dtype", x, casting.torch_code(dtype), False, False, None, shape=x.shape, dtype=dtype)
    # Stock casts only static shapes, unless it does so for another op.
    if dtype.is_integer and x.dtype.is_integer:
        return plain("bitwise_or.Tensor", x, x, shape=x.shape, dtype=dtype)
    return plain("mul.Tensor", x, ops.constant(1, dtype), shape=x.shape, dtype=dtype)


def _from_unsigned(bits: Tensor, dtype: DType) -> Tensor:
    """`bits` has the signed type of the same width."""
    width = bits.dtype.bits
    if dtype.is_integer and dtype.bits <= width:
        return bits.to(dtype)
    if width < 64:
        return (bits.to(ops.I32 if width < 32 else ops.I64) & (1 << width) - 1).to(dtype)
    half = bits >> 1 & int(ops.I64.highest) | bits & 1
    return ops.where(bits < 0, half.to(dtype.accumulator) * 2, bits.to(dtype.accumulator)).to(dtype)


def _to_int64(x: Tensor) -> Tensor:
    magnitude = ops.floor(abs(x))
    high = ops.floor(magnitude * 2.0**-32)
    low = magnitude - high * 2.0**32
    low = ops.where(low < 2.0**31, low, low - 2.0**32)
    # The highest half is negated, since only that way round does the lowest int64 fit.
    return joined((-high).to(ops.I32) * -1, low.to(ops.I32)) * ops.where(x < 0, -1, 1)


def joined(high: Tensor, low: Tensor) -> Tensor:
    """The int64 with these two int32 as its halves."""
    return high.to(ops.I64) << 32 | low.to(ops.I64) & 0xFFFFFFFF


@tosa.spells(aten.literal)
def literal(attribute: Any, type: str) -> Value:
    """Stock makes an unsigned constant that does not verify, unless it is a resource."""
    declared = parse_type(type)
    dtype, shape = declared.dtype, tuple(size or 0 for size in declared.shape or ())
    is_array = isinstance(attribute, np.ndarray)
    if (
        dtype is None
        or not dtype.is_unsigned
        or 0 in shape
        or (not is_array and constants.is_resource(attribute))
    ):
        raise NotApplicable
    array = attribute if is_array else constants.read(attribute, dtype, shape)
    signed = ops.constant(array.astype(SIGNED_BY_BITS[dtype.bits].numpy))
    # Stock would fold a cast into that very constant.
    return plain("bitwise_or.Tensor", signed, signed, shape=shape, dtype=dtype).value
