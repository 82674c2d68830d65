"""Sets of indices, as masks."""

from __future__ import annotations

from tmpatch import Size, Tensor, ops


def marked(indices: Tensor, size: Size) -> Tensor:
    """Which numbers below `size` occur along the last axis. Any other number marks nothing."""
    *leading, count = indices.shape
    rows = ops.product(leading)
    indices = indices.reshape([rows, count]).to(ops.I64)
    indices = ops.where((indices >= 0) & (indices < size), indices, size)
    marks = ops.scatter(
        ops.full([rows, size + 1], 0, ops.I32), indices, ops.full(indices.shape, 1, ops.I32), 1
    )
    return ops.narrow(marks, 1, 0, size).reshape([*leading, size]) > 0
