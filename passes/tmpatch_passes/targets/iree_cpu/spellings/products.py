"""Matrix products, of floats and of bytes."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch_passes.lib.quantization import as_signed, integer_product, is_zero, per_row, scalar
from tmpatch_passes.targets.iree_cpu.fusion.heavy import Heavy
from tmpatch_passes.targets.iree_cpu.fusion.products import multiply
from tmpatch_passes.targets.iree_cpu.kernels.dots import per_lane
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

_multiply = Heavy(multiply)


@iree_cpu.spells("aten.mm", "aten.bmm")
def product_of_floats(a: Tensor, b: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    if (a.dtype, b.dtype, dtype) != (ops.F32,) * 3:
        raise NotApplicable
    return _multiply(*(x if x.rank == 3 else x[None] for x in (a, b)), shape=shape)


@iree_cpu.spells(integer_product)
def product_of_bytes(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    """The zero points are taken off afterwards."""
    if not are_bytes(a, b) or a.rank < 2 or b.rank < 2 or not isinstance(depth := b.shape[-2], int):
        raise NotApplicable
    a, a_zero = as_left_operand(
        ops.with_shape(a, [*a.shape[:-1], depth]), None if a_zero is None else per_row(a_zero), b
    )
    b, b_zero = as_signed(b, b_zero)
    batch, rows, columns = ops.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]
    lacking = -depth % per_lane(a.dtype)
    left, right = ops.pad(a, [(0, lacking)]), ops.pad(b, [(0, lacking), (0, 0)])
    if b.rank == 2:
        left, right = left.reshape([1, ops.product(a.shape[:-1]), depth + lacking]), right[None]
    else:
        left, right = (
            ops.broadcast_to(x, batch + x.shape[-2:]).reshape([ops.product(batch), *x.shape[-2:]])
            for x in (left, right)
        )
    sums = _multiply(left, right, shape=[*batch, rows, columns], dtype=ops.I32)
    if not is_zero(a_zero):
        sums = sums - a_zero * b.to(ops.I32).sum(-2, keepdims=True)
    if not is_zero(b_zero):
        sums = sums - b_zero * (a.to(ops.I32).sum(-1, keepdims=True) - a_zero * depth)
    return ops.with_shape(sums, [*batch, rows, columns])


def are_bytes(*codes: Tensor) -> bool:
    return all(x.dtype in (ops.U8, ops.I8) and 0 not in x.shape for x in codes)


def as_left_operand(codes: Tensor, zero: Tensor | None, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The same values with an int32 zero point: as uint8 if the CPU's dot product of bytes is exact, else as int16."""
    zero = (
        ops.constant(0, ops.I32) if zero is None else (scalar(zero) if zero.size == 1 else zero).to(ops.I32)
    )
    if not (machine().dots_bytes or (machine().dots_pairs and _are_seven_bits(weights))):
        return codes.to(ops.I16), zero
    return (codes, zero) if codes.dtype is ops.U8 else ((codes ^ -128).to(ops.U8), zero + 128)


def _are_seven_bits(weights: Tensor) -> bool:
    """As onnxruntime's `reduce_range` makes them."""
    if not weights.is_constant or weights.dtype is not ops.I8:
        return False
    codes = weights.load()
    return bool(codes.min() >= -64 and codes.max() <= 64)
