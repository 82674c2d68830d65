"""Transposes matrices in squares that stay in registers."""

from __future__ import annotations

from tmpatch_passes.targets.iree_cpu.kernels.language import (
    Buffer,
    Int,
    ceil_div,
    holds,
    least,
    loop,
    transposed,
    when,
)

SIDE = 64
"""Of the square that a group takes."""


def transposition(
    group: Int,
    y: Buffer,
    x: Buffer,
    offset: Int,
    batch_stride: Int,
    stride: Int,
    rows: Int,
    columns: Int,
    *,
    lanes: int,
) -> None:
    """y[b, i, j] = x[offset + b * batch_stride + j * stride + i]. Columns past the end repeat the last one."""
    down, across = ceil_div(rows, SIDE), ceil_div(columns, SIDE)
    batch, top, left = group // across // down, group // across % down * SIDE, group % across * SIDE
    for i in loop(top, least(top + SIDE, rows), lanes):
        for j in loop(left, least(left + SIDE, columns), lanes):
            starts = (
                offset + batch * batch_stride + least(j + n, columns - 1) * stride for n in range(lanes)
            )
            for n, row in enumerate(transposed([x.load(start + i, lanes, rows - i) for start in starts])):
                with when(holds(i + n, "lt", rows)):
                    y.store((batch * rows + i + n) * columns + j, row, columns - j)
