"""Conversions. TOSA's integers have no sign, and int64 converts only to and from int32 and bool."""

from __future__ import annotations

from contextlib import suppress

from tmpatch import DType, NotApplicable, Tensor, ops
from tmpatch.targets import SIGNED_BY_BITS, opaque, plain, torch_code
from tmpatch_passes.targets.dataflow.spellings.constants import cast_filled
from tmpatch_passes.targets.tosa.target import tosa


@tosa.spells("aten.to.dtype")
def to(x: Tensor, *_: object, dtype: DType, **__: object) -> Tensor:
    with suppress(NotApplicable):
        return cast_filled(x, dtype=dtype)
    source = x.dtype
    if source.is_unsigned:
        return _from_unsigned(_cast(x, SIGNED_BY_BITS[source.bits]), dtype)
    if dtype.is_unsigned:
        return _cast(x.to(SIGNED_BY_BITS[dtype.bits]), dtype)
    if source is ops.I64 and dtype.is_float:
        low, wide = x.to(ops.I32), dtype.accumulator
        high = (x >> 32).to(ops.I32).to(wide) + (low < 0).to(wide)
        return (high * 2.0**32 + low.to(wide)).to(dtype)
    if source.is_float and dtype.is_integer:
        if dtype is not ops.I64:
            return _cast(x, dtype)
        # What does not fit becomes the lowest int64, as in onnxruntime. TOSA would saturate.
        return _to_int64(ops.where(abs(x.widen()) < 2.0**63, x.widen(), -(2.0**63)))
    if ops.I64 in (source, dtype) and {source, dtype} & {ops.I8, ops.I16}:
        return x.to(ops.I32).to(dtype)
    return _cast(x, dtype)


def _cast(x: Tensor, dtype: DType) -> Tensor:
    if x.is_static:
        return plain("to.dtype", x, torch_code(dtype), False, False, None, shape=x.shape, dtype=dtype)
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


@tosa.spells(opaque)
def opaque_index(number: int) -> Tensor:
    """TOSA folds sums, but not the index of a maximum."""
    types = [((), ops.F32), ((), ops.I64)]
    return ops.aten_results("max.dim", ops.constant([1.0, 0.0]), 0, False, types=types)[1] + number


def joined(high: Tensor, low: Tensor) -> Tensor:
    """The int64 with these two int32 as its halves."""
    return high.to(ops.I64) << 32 | low.to(ops.I64) & 0xFFFFFFFF
