"""Launches the kernel of matrix products, with constant weights packed for it."""

from __future__ import annotations

import numpy as np

from tmpatch import Tensor, ops
from tmpatch_passes.targets.iree_cpu.fusion.expressions import Expression, known, with_strides
from tmpatch_passes.targets.iree_cpu.fusion.heavy import packed
from tmpatch_passes.targets.iree_cpu.fusion.moves import permuted
from tmpatch_passes.targets.iree_cpu.fusion.views import View
from tmpatch_passes.targets.iree_cpu.kernels.language import ceil_div
from tmpatch_passes.targets.iree_cpu.kernels.launch import Fixed, launch
from tmpatch_passes.targets.iree_cpu.kernels.product import BYTES_PER_LANE, Left, Right, Window, product
from tmpatch_passes.targets.iree_cpu.kernels.tiles import Tile, best_tile, matrices


def multiply(finish: Expression, a: View, b: View) -> Tensor:
    """[batch, rows, depth] by [batch, depth, columns]."""
    (batch, rows, depth), columns = a.shape, b.shape[2]
    formula, tile = finish.formula(batch * rows, columns), best_tile(columns)
    a, (batch_stride, row_stride, step) = with_strides(a, a.shape, adjacent=a.dtype is not ops.F32)
    left = Left(a.base, a.offset, known(batch_stride), row_stride, known(step), depth)
    size = matrices(rows, columns, depth, tile)
    return launch(
        product,
        size.groups(batch, tile),
        finish.result,
        formula,
        size,
        left,
        _right(b, tile),
        None,
        tile=tile,
    )[0]


def convolve(finish: Expression, x: View, w: View, window: Window | None) -> Tensor:
    """x is [batch, height, width, channels], and w is [groups, taps * channels of a group, filters of a group]."""
    (groups, depth, columns), rows, channels = w.shape, ops.product(finish.pending[0].shape[:-1]), x.shape[3]
    formula, tile = finish.formula(rows, groups * columns), best_tile(columns)
    x, (pixel_stride, _) = with_strides(x, [ops.product(x.shape[:3]), channels])
    own = channels // groups
    left = Left(x.base, x.offset, Fixed(0) if groups == 1 else own, pixel_stride, Fixed(1), own)
    size = matrices(rows, columns, depth, tile, None if groups == 1 else groups)
    right = _right(w, tile)
    return launch(
        product, size.groups(groups, tile), finish.result, formula, size, left, right, window, tile=tile
    )[0]


def _right(b: View, tile: Tile) -> Right:
    (batch, depth, columns), unit = b.shape, 1 if b.dtype.is_float else BYTES_PER_LANE
    if (load := b.constant()) and b.base is not None:
        size = batch * depth * ceil_div(columns, tile.width) * tile.width
        key = b.key, b.shape, tile.width
        return Right(packed(key, lambda: in_panels(load(), tile.width, unit), size, b.base.dtype.storage))
    if unit > 1:
        b = permuted(b.reshaped([batch, depth // unit, unit, columns]), [0, 1, 3, 2])
    b, (batch_stride, row_stride, _) = with_strides(b, [batch, depth // unit, columns * unit])
    return Right(b.base, b.offset, batch_stride, row_stride // unit)


def in_panels(matrices: np.ndarray, width: int, unit: int = 1) -> np.ndarray:
    """As [batch, panel, row, column], with each `unit` rows interleaved and the last panel filled with 0."""
    batch, rows, columns = matrices.shape
    panels = np.zeros((batch, ceil_div(columns, width), rows // unit, width, unit), matrices.dtype)
    for panel, left in enumerate(range(0, columns, width)):
        part = matrices[:, :, left : left + width]
        panels[:, panel, :, : part.shape[2]] = part.reshape(batch, rows // unit, unit, -1).transpose(
            0, 1, 3, 2
        )
    return panels
