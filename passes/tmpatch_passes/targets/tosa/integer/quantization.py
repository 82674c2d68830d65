"""Between a model's codes and the real numbers that they stand for."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch import DType, Tensor, Unsupported, ops
from tmpatch_passes.targets.tosa.integer import dialect
from tmpatch_passes.targets.tosa.integer.dialect import offset_of
from tmpatch_passes.targets.tosa.integer.values import Constant, Grid, Real, Table, product, total

BYTES = (ops.I8, ops.U8)


def whole_numbers(dtype: DType) -> Grid:
    """The grid on which an int8 or a uint8 stands for itself."""
    return Grid(1.0, -offset_of(dtype))


def as_real(codes: Tensor) -> Table:
    return Table.of(dialect.as_bytes(codes, ops.I8), whole_numbers(codes.dtype))


def dequantized(codes: Real, scale: Real, zero: Real | None, axis: int = 0, rank: int = 1) -> Real:
    """Vectors go along this axis of so many."""
    factor, offset = _parameters(scale, zero, axis, rank)
    if isinstance(codes, Constant):
        return Constant(codes.steps - offset, factor)
    if factor.ndim or offset.ndim or not isinstance(codes, Table):
        return product(total([codes], [Constant(offset)]), Constant(factor))
    held, grid = codes.linear()
    values = (codes.values - offset).astype(np.float32) * factor.astype(np.float32)
    return Table(codes.source, values, held, Grid(float(factor), int(offset) + grid.zero))


def quantized(x: Real, scale: Real, zero: Real | None, dtype: DType, axis: int = 0, rank: int = 1) -> Real:
    factor, offset = _parameters(scale, zero, axis, rank)
    if isinstance(x, Constant):
        codes = np.rint(np.float32(x.values) / np.float32(factor)) + offset
        return Constant(np.asarray(codes.clip(dtype.lowest, dtype.highest), np.int64))
    if dtype not in BYTES:
        raise Unsupported(f"it quantises to {dtype}, and only 8 bits are computed in integers")
    if factor.ndim or offset.ndim:
        return rounded(
            total([product(x, Constant(1 / factor)), Constant(offset)]), whole_numbers(dtype), dtype
        )
    return rounded(x, Grid(float(factor), int(offset) - offset_of(dtype)), dtype)


def rounded(x: Real, grid: Grid, dtype: DType) -> Table:
    """The codes on this grid, as whole numbers. Tables stay functions of their source, so that a chain is one."""
    held, whole = x.quantized(grid), whole_numbers(dtype)
    if isinstance(x, Table):
        return Table(x.source, grid.nearest(x.values) - whole.zero, held, whole)
    return Table.of(held, whole)


def _parameters(scale: Real, zero: Real | None, axis: int, rank: int) -> tuple[np.ndarray, np.ndarray]:
    def along(x: Any) -> np.ndarray:
        if not isinstance(x, Constant) or x.steps.ndim > 1:
            raise Unsupported("a scale or a zero point is computed, or is for blocks")
        values = x.values
        return (
            values.reshape(-1, *[1] * (rank - 1 - axis % rank))
            if np.ptp(values)
            else np.asarray(values.flat[0])
        )

    factor = along(scale)
    if not ((factor > 0) & np.isfinite(factor)).all():
        raise Unsupported("a scale is not positive")
    return factor, np.zeros((), np.int64) if zero is None else along(zero).astype(np.int64)
