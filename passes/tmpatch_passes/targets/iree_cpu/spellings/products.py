"""Matrix products, of floats and of bytes."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch_passes.lib.quantization import as_signed, integer_product, is_zero, per_row, scalar
from tmpatch_passes.targets.iree_cpu.fusion.heavy import Heavy
from tmpatch_passes.targets.iree_cpu.fusion.products import multiply
from tmpatch_passes.targets.iree_cpu.kernels.product import BYTES_PER_LANE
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
    a, a_zero = as_unsigned(
        ops.with_shape(a, [*a.shape[:-1], depth]), None if a_zero is None else per_row(a_zero)
    )
    b, b_zero = as_signed(b, b_zero)
    batch, rows, columns = ops.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]
    lacking = -depth % BYTES_PER_LANE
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


def as_unsigned(codes: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor]:
    """The same values as uint8 codes, with an int32 zero point."""
    zero = (
        ops.constant(0, ops.I32) if zero is None else (scalar(zero) if zero.size == 1 else zero).to(ops.I32)
    )
    return (codes, zero) if codes.dtype is ops.U8 else ((codes ^ -128).to(ops.U8), zero + 128)
