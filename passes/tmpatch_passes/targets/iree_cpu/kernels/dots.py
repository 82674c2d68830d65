"""Dot products of the narrow integers in each 32-bit lane."""

from __future__ import annotations

from tmpatch import DType, ops
from tmpatch_passes.targets.iree_cpu.kernels.language import Buffer, Index, Vector, emit, vector_type
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine

BYTES_PER_LANE = 4


def per_lane(dtype: DType) -> int:
    return 32 // dtype.bits


def in_every_lane(buffer: Buffer, at: Index, lanes: int) -> Vector:
    """As many elements as fill one."""
    return buffer.load(at, per_lane(buffer.dtype)).bits_as(ops.I32).picked([0] * lanes).bits_as(buffer.dtype)


def plus_dots(total: Vector, left: Vector, right: Vector, are_small: bool) -> Vector:
    """Both are int16, or they are uint8 and int8. If they `are_small`, a sum of two products fits int16."""
    if left.dtype is ops.I16:
        return total + _pair_sums(left, right)
    width = 32 * total.lanes
    if machine().dots_bytes:
        return _intrinsic(f"avx512.vpdpbusd.{width}", ops.I32, total.lanes, total, left, right)
    if machine().dots_pairs and are_small:
        name = "avx2.pmadd.ub.sw" if width == 256 else "avx512.pmaddubs.w.512"
        pairs = _intrinsic(name, ops.I16, 2 * total.lanes, left, right)
        return total + _pair_sums(pairs, Vector.full(1, ops.I16, pairs.lanes))
    a, b = left.bits_as(ops.U16), right.bits_as(ops.I16)
    return total + _pair_sums(a & 0xFF, (b << 8) >> 8) + _pair_sums(a >> 8, b >> 8)


def _intrinsic(name: str, dtype: DType, lanes: int, *operands: Vector) -> Vector:
    attributes = {
        "intrin": f'"llvm.x86.{name}"',
        "operandSegmentSizes": f"array<i32: {len(operands)}, 0>",
        "op_bundle_sizes": "array<i32>",
    }
    values = [each.value for each in operands]
    return Vector(emit("llvm.call_intrinsic", values, vector_type(dtype, lanes), **attributes), dtype, lanes)


def _pair_sums(a: Vector, b: Vector) -> Vector:
    """Of 16-bit integers."""
    if machine().dots_pairs:
        name = "avx2.pmadd.wd" if a.lanes == 16 else "avx512.pmaddw.d.512"
        return _intrinsic(name, ops.I32, a.lanes // 2, a, b)
    products = a.to(ops.I16).to(ops.I32) * b.to(ops.I32)
    return products.picked(range(0, a.lanes, 2)) + products.picked(range(1, a.lanes, 2))
