"""Arithmetic on codes that stand for (code - zero) * scale.

The float operations come in onnxruntime's order: a code that is off by one early in a network spoils its output.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch import DType, InvalidModel, Size, Tensor, ops
from tmpatch_passes.lib.bits import fields
from tmpatch_passes.lib.convolution import convolve
from tmpatch_passes.lib.windows import along

INT8_ACTIVATIONS = 4
"""The `accuracy_level` at which onnxruntime rounds the left operand of a blockwise product."""
LARGEST_INT8_BLOCK = 256
"""onnxruntime's int8 kernels take no larger block."""
QUANTISES = "it quantises; train the float model, or only the weights after this node"


def scalar(x: Tensor) -> Tensor:
    if isinstance(x.size, int) and x.size != 1:
        raise InvalidModel(f"a scale or zero point of a whole tensor must have one element, but is {x}")
    return x.reshape([])


def is_zero(x: Tensor) -> bool:
    return x.is_constant and not x.load().any()


def centered(codes: Tensor, zero: Tensor | None) -> Tensor:
    """`codes - zero`, exactly: as int32, or as float32 if the codes are floats."""
    wide = ops.I32 if codes.dtype.is_integer else ops.F32
    if zero is None or is_zero(zero):
        return codes.to(wide)
    return codes.to(wide) - (scalar(zero) if zero.size == 1 else zero).to(wide)


def dequantized(codes: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    if codes.dtype.is_integer and (zero is None or is_zero(zero) or codes.dtype.bits <= 16):
        steps = with_zero_point(codes.to(ops.F32), zero, -1)  # As exact as in integers.
    else:
        steps = centered(codes, zero).to(ops.F32)
    return steps * (scalar(scale) if scale.size == 1 else scale).to(ops.F32)


def with_zero_point(steps: Tensor, zero: Tensor | None, sign: int = 1) -> Tensor:
    """The float `steps` plus the zero point, or minus it if `sign` is -1."""
    if zero is None or is_zero(zero):
        return steps
    if zero.size == 1 and zero.is_constant:
        return ops.shifted(steps, sign * float(zero.numpy().item()))
    zero = (scalar(zero) if zero.size == 1 else zero).to(steps.dtype)
    return steps + zero if sign > 0 else steps - zero


@ops.without_gradient(QUANTISES)
def saturated(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """The nearest integer code, ties to even before `zero` is added. NaN gives the lowest."""
    return nearest_in_range(with_zero_point(ops.rint(steps), zero), dtype)


@ops.spellable
def nearest_in_range(whole: Tensor, dtype: DType) -> Tensor:
    """Whole numbers in a float type, as integers. NaN gives the lowest."""
    whole = ops.where(ops.isnan(whole), dtype.lowest, whole)
    return ops.clip(whole, dtype.lowest, dtype.highest).to(ops.I32).to(dtype)


@ops.spellable
def multiply_add(codes: Tensor, factor: Tensor, term: Tensor) -> Tensor:
    """With one rounding, as a fused instruction has."""
    return (codes.to(ops.F64) * factor + term).to(ops.F32)


def quantized_by_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The uint8 codes, scale and zero point that span the values of `x`, and 0."""
    low, high = ops.minimum(x.min(), 0), ops.maximum(x.max(), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero = saturated(-low / scale, None, ops.U8)
    return saturated(x / scale, zero, ops.U8), scale, zero


def block_count(size: Size, block_size: Size) -> Size:
    return (size + block_size - 1) // block_size


def repeated(per_block: Tensor, axis: int, block_size: int, size: Size) -> Tensor:
    """Each block's value, for every one of the `size` elements along `axis`."""
    before, blocks, after = per_block.shape[:axis], block_count(size, block_size), per_block.shape[axis + 1 :]
    per_block = ops.with_shape(per_block, [*before, blocks, *after])
    if blocks == 1:
        return per_block
    if not isinstance(size, int):
        return ops.take(per_block, ops.arange(size) / block_size, axis)
    copies = ops.broadcast_to(ops.expand_dims(per_block, axis + 1), [*before, blocks, block_size, *after])
    return ops.narrow(copies.reshape([*before, blocks * block_size, *after]), axis, 0, size)


def per_row(x: Tensor) -> Tensor:
    """A scale or zero point of a product's left operand, in a shape that broadcasts to it."""
    return scalar(x) if x.size == 1 else x[:, None] if x.rank == 1 else x


@ops.spellable
def integer_product(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """(a - a_zero) @ (b - b_zero)."""
    a_zero = None if a_zero is None else per_row(a_zero)
    are_bytes = {a.dtype, b.dtype} <= {ops.U8, ops.I8}
    if not are_bytes or a.rank < 2 or b.rank != 2 or 0 in a.shape + b.shape:
        return centered(a, a_zero) @ centered(b, b_zero)
    # A product of int8 runs twice as fast as one of int32, so the zero points are taken off afterwards.
    (*rows, _), (depth, columns) = a.shape, b.shape
    (a, a_zero), (b, b_zero) = as_signed(ops.with_shape(a, [*rows, depth]), a_zero), as_signed(b, b_zero)
    count = ops.product(rows)
    sums = ops.aten("mm", a.reshape([count, depth]), b, shape=[count, columns], dtype=ops.I32)
    sums = sums.reshape([*rows, columns])
    if not is_zero(a_zero):
        sums = sums - a_zero * b.to(ops.I32).sum(0)
    if not is_zero(b_zero):
        sums = sums - b_zero * (a.to(ops.I32).sum(-1, keepdims=True) - a_zero * depth)
    return ops.with_shape(sums, [*rows, columns])


def as_signed(codes: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor]:
    """The same values as int8 codes, with an int32 zero point."""
    if zero is not None and zero.is_constant and np.unique(zero.load()).size == 1:
        zero = ops.constant(zero.load().flat[0])  # One for each channel, but all alike.
    zero = (
        ops.constant(0, ops.I32) if zero is None else (scalar(zero) if zero.size == 1 else zero).to(ops.I32)
    )
    if codes.dtype is ops.I8:
        return codes, zero
    return codes.to(ops.I8) ^ -128, zero - 128


def product_scale(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
    """What one step of `integer_product` stands for, in a shape that broadcasts to it."""
    scale = per_row(a_scale).widen() * (scalar(b_scale) if b_scale.size == 1 else b_scale).widen()
    if b.rank == 1 and scale.rank:
        return ops.squeeze(scale, -1)
    return ops.squeeze(scale, -2) if a.rank == 1 and scale.rank > 1 else scale


def per_channel(values: Tensor, axis: int, x: Tensor) -> Tensor:
    """One value, or one for each index along `axis`, in a shape that broadcasts to `x`."""
    if values.size == 1:
        return scalar(values)
    if values.rank != 1:
        raise InvalidModel(f"a scale or zero point for each index of an axis must be a vector, not {values}")
    axis = x.axis(axis)
    # A vector of unknown length may yet have one element.
    return along(ops.with_shape(values, [x.shape[axis]]) if values.is_static else values, axis, x.rank)


@ops.spellable
def integer_convolution(
    x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None, **window: Any
) -> Tensor:
    """The padding stands for 0, so it is added after the zero point is taken off."""
    x_zero = None if x_zero is None else scalar(x_zero)
    w_zero = None if w_zero is None else per_channel(w_zero, 0, w)
    return convolve(centered(x, x_zero), centered(w, w_zero), **window)


@ops.spellable
def blockwise_product(x: Tensor, b: Tensor, scales: Tensor, zeros: Tensor, bits: int) -> Tensor:
    """`x` times the transposed weights, whose codes are packed in [rows, blocks, bytes].

    There is a scale and a zero point for each block, and the last block may reach beyond `x`.
    """
    weights = (fields(b, bits).to(ops.I32) - zeros[..., None]) * scales[..., None]
    weights = weights.reshape([b.shape[0], ops.product(weights.shape[1:])])
    return x @ ops.narrow(weights, 1, 0, x.shape[-1]).transpose([1, 0])


def zero_points(zeros: Tensor | None, rows: Size, blocks: Size, bits: int) -> Tensor:
    """As [rows, blocks] floats, from floats or from codes that are packed row by row."""
    if zeros is None:
        return ops.full([rows, blocks], 1 << bits - 1, ops.F32)
    if zeros.dtype.is_float:
        return zeros.reshape([rows, blocks]).widen()
    return fields(zeros.reshape([rows, block_count(blocks * bits, 8)]), bits)[:, :blocks].to(ops.F32)


@ops.without_gradient(QUANTISES)
def rounded_to_int8(x: Tensor, block_size: int) -> Tensor:
    """What onnxruntime keeps of the input: each block as 127 steps up to its largest magnitude."""
    *rows, depth = x.shape
    blocks = block_count(depth, block_size)
    x = ops.pad(x, [(0, blocks * block_size - depth)]).reshape([*rows, blocks, block_size])
    largest = abs(x).max(-1, keepdims=True)
    x = ops.rint(x * ops.where(largest > 0, 127 / largest, 0)) * (largest / 127)
    return ops.narrow(x.reshape([*rows, blocks * block_size]), -1, 0, depth)
