"""Reading and writing bit patterns in ordinary arithmetic, since stock lowers no bit cast."""

from __future__ import annotations

import math

import numpy as np

from tmpatch import DType, Size, Tensor, ops


def fields(words: Tensor, bits: int, width: int = 8) -> Tensor:
    """Split each word of the last axis into its fields, lowest first. `bits` divides `width`."""
    if bits == width:
        return words
    words = words.to(ops.I32 if width < 32 else ops.I64)
    parts = words[..., None] >> ops.constant(np.arange(0, width, bits), words.dtype) & (1 << bits) - 1
    return parts.reshape([*words.shape[:-1], words.shape[-1] * (width // bits)])


def regrouped(words: Tensor, width: int, bits: int, count: Size) -> Tensor:
    """Read the last axis as a stream of `width` bits a word, and cut `count` fields from it. Zeros follow its end."""
    if width % bits == 0:
        return ops.narrow(fields(words, bits, width), -1, 0, count).to(ops.I64)
    touched = bits // width if bits % width == 0 else bits // width + 2
    start = ops.arange(count)[:, None] * bits
    source = start / width + ops.arange(touched)
    place = source * width - start
    pieces = ops.take(words, ops.minimum(source, words.shape[-1] - 1), -1).to(ops.I64)
    pieces = pieces >> ops.maximum(-place, 0) << ops.clip(place, 0, bits) & (1 << bits) - 1
    return ops.where(source < words.shape[-1], pieces, 0).sum(-1)


def float_of(pattern: Tensor, dtype: DType) -> Tensor:
    """The floats whose bits are the lowest of these int32 or int64, in the type to compute in."""
    import ml_dtypes

    if dtype.is_narrow:
        values = np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy)
        return ops.take(ops.constant(values, ops.F32), pattern & (1 << dtype.bits) - 1)
    info, real = ml_dtypes.finfo(dtype.numpy), dtype.accumulator
    one, top = 1 << info.nmant, (1 << info.nexp) - 1
    fraction, exponent = pattern & one - 1, pattern >> info.nmant & top
    powers = [2.0**power for power in (info.minexp, *range(info.minexp, info.maxexp))] + [math.inf]
    significand = ops.where(exponent > 0, fraction + one, fraction).to(real) * (1 / one)
    magnitude = significand * ops.take(ops.constant(powers, real), exponent)
    magnitude = ops.where(ops.equal(exponent, top) & (fraction > 0), math.nan, magnitude)
    return ops.where((pattern >> dtype.bits - 1 & 1) > 0, -magnitude, magnitude)


@ops.without_gradient("it reads the bits of floats")
def pattern_of(x: Tensor) -> Tensor:
    """The bits of floats, as int64. Every NaN gives the type's usual one."""
    import ml_dtypes

    dtype, wide = x.dtype, x.widen()
    info = ml_dtypes.finfo(dtype.numpy)
    is_signed = dtype.bits > info.nexp + info.nmant
    # Bring the magnitude into [1, 2), or below 1 if it is subnormal, by exact powers of two.
    significand, exponent = abs(wide), ops.constant(-info.minexp, ops.I64)
    for bit in reversed(range(max(info.maxexp - 1, -info.minexp).bit_length())):
        step = 1 << bit
        large, small = significand >= 2.0**step, (significand < 2.0 ** (1 - step)) & (exponent >= step)
        significand = ops.where(
            large, significand * 2.0**-step, ops.where(small, significand * 2.0**step, significand)
        )
        exponent = ops.where(large, exponent + step, ops.where(small, exponent - step, exponent))
    is_finite = abs(wide) < math.inf
    pattern = (exponent << info.nmant) + (ops.where(is_finite, significand, 0) * 2.0**info.nmant).to(ops.I64)
    infinity, nan = (
        np.array([math.inf, math.nan]).astype(dtype.numpy).view(f"i{dtype.numpy.itemsize}").tolist()
    )
    # The one type without a sign has no zero or subnormals either, so its exponents start at 0.
    # Its least value is subnormal in float32, which a back end may flush to 0.
    pattern = ops.where(is_finite, pattern if is_signed else ops.maximum(pattern - 1, 0), infinity)
    if is_signed:
        pattern = ops.where((wide < 0) | (1 / wide < 0), pattern | -(1 << dtype.bits - 1), pattern)
    return ops.where(ops.isnan(wide), nan, pattern)
