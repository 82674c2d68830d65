"""Fourier transforms as products of matrices, in float64.

A signal is [rows, samples, parts], with one part if it is real and two if it is complex.
"""

from __future__ import annotations

import math

from tmpatch import Size, Tensor, ops

# The longest transform that is one product with its whole matrix.
_SHORT = 512


def cos_turns(steps: Tensor, period: Size) -> Tensor:
    """cos(2 pi steps / period) for integer steps.

    The angle is reduced exactly, so a quarter turn gives 0.
    """
    steps = steps % period
    angle = (period - 4 * ops.minimum(steps, period - steps)).to(ops.F64) / period * (math.pi / 2)
    return sine(angle)


@ops.spellable
def sine(angle: Tensor) -> Tensor:
    """Of a float64 angle within a quarter turn of 0."""
    return ops.sin(angle)


def transform(x: Tensor, length: Size, bins: Size, sign: int) -> Tensor:
    """The first `bins` sums of x[j] exp(sign 2 pi i j k / length), for a signal no longer than `length`."""
    if not isinstance(length, int):
        [y] = ops.cond(
            length <= _SHORT,
            lambda: [_direct(x, length, bins, sign)],
            lambda: [_chirp(x, length, bins, sign)],
        )
        return ops.with_shape(y, (x.shape[0], bins, 2))
    if length <= _SHORT:
        return _direct(x, length, bins, sign)
    small = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length // small > max(_SHORT, 16 * small):
        return _chirp(x, length, bins, sign)
    return ops.narrow(_in_two_steps(x, small, length // small, sign), 1, 0, bins)


def _direct(x: Tensor, length: Size, bins: Size, sign: int) -> Tensor:
    rows, samples, parts = x.shape
    length = ops.maximum(length, 1)
    # The imaginary part of a sample is a quarter turn ahead, and that of a sum a quarter turn behind.
    row, column = ops.arange(samples * parts)[:, None], ops.arange(bins * 2)
    quarters = (row // parts) * (column // 2) * (4 * sign) + (row % parts - column % 2) * length
    matrix = cos_turns(ops.arange(4 * length), 4 * length)[quarters % (4 * length)]
    return (x.reshape([rows, samples * parts]) @ matrix).reshape([rows, bins, 2])


def _unit(steps: Tensor, period: Size) -> Tensor:
    """exp(2 pi i steps / period), with the parts on a new last axis."""
    return cos_turns(steps[..., None] * 4 - ops.arange(2) * period, 4 * period)


def _times(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1] == 1:
        return a * b
    return a[..., :1] * b + a[..., 1:] * ops.flip(b, -1) * ops.constant([-1, 1], ops.F64)


def _in_two_steps(x: Tensor, first: Size, second: Size, sign: int) -> Tensor:
    """Cooley and Tukey: a transform of `first * second` samples from short ones of each length."""
    (rows, samples, parts), length = x.shape, first * second
    x = ops.pad(x, [(0, length - samples), (0, 0)]).reshape([rows, first, second, parts])
    x = _direct(x.transpose([0, 2, 1, 3]).reshape([rows * second, first, parts]), first, first, sign)
    twiddles = _unit(ops.arange(second)[:, None] * ops.arange(first) * sign, length)
    x = _times(x.reshape([rows, second, first, 2]), twiddles)
    x = _direct(x.transpose([0, 2, 1, 3]).reshape([rows * first, second, 2]), second, second, sign)
    return x.reshape([rows, first, second, 2]).transpose([0, 2, 1, 3]).reshape([rows, length, 2])


def _chirp(x: Tensor, length: Size, bins: Size, sign: int) -> Tensor:
    """Bluestein: a transform of any length is a circular convolution, here over a square number of samples."""
    side = ops.maximum(ops.sqrt(ops.constant(2 * length).to(ops.F32)).to(ops.I64).item(), 0) + 2
    square = side * side

    def chirp(i: Tensor, sign: int) -> Tensor:
        return _unit(i * i * sign, 2 * length)

    signal = _in_two_steps(_times(x, chirp(ops.arange(x.shape[1]), sign)), side, side, -1)
    i = ops.arange(square)
    kernel = _in_two_steps(chirp(ops.minimum(i, square - i), -sign)[None], side, side, -1)
    y = _in_two_steps(_times(signal, kernel), side, side, 1)
    return _times(ops.narrow(y, 1, 0, bins), chirp(ops.arange(bins), sign)) / square
