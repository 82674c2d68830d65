"""IREE cannot compile Unique's loop if a column is read as a slice."""

from __future__ import annotations

from tmpatch import Size, Tensor, ops
from tmpatch_passes.lib.lookup import column_in_order
from tmpatch_passes.targets.iree.target import default


@default.spells(column_in_order)
def column_by_gather(rows: Tensor, column: Size, order: Tensor) -> Tensor:
    return ops.gather(rows, [order, ops.constant(column)])
