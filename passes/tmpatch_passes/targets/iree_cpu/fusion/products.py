"""Launches the kernel of matrix products, with constant weights packed for it."""

from __future__ import annotations

import numpy as np

from tmpatch import Size, Tensor, ops
from tmpatch_passes.targets.iree_cpu.fusion.expressions import Expression, as_tensor, known, with_strides
from tmpatch_passes.targets.iree_cpu.fusion.heavy import packed
from tmpatch_passes.targets.iree_cpu.fusion.moves import padded, permuted
from tmpatch_passes.targets.iree_cpu.fusion.views import View, static
from tmpatch_passes.targets.iree_cpu.kernels.dots import per_lane
from tmpatch_passes.targets.iree_cpu.kernels.language import ceil_div
from tmpatch_passes.targets.iree_cpu.kernels.launch import Fixed, launch
from tmpatch_passes.targets.iree_cpu.kernels.product import Left, Right, Window, product
from tmpatch_passes.targets.iree_cpu.kernels.tiles import Tile, best_tile, matrices

# With so many, a computed right operand is worth packing even if it could be read in place.
_MANY_ROWS = 192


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
        _right(b, rows, tile, per_lane(a.dtype)),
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
    right = _right(w, rows, tile, per_lane(x.dtype))
    return launch(
        product, size.groups(groups, tile), finish.result, formula, size, left, right, window, tile=tile
    )[0]


def _right(b: View, rows: Size, tile: Tile, unit: int) -> Right:
    (batch, depth, columns), strides = b.shape, b.strides(b.shape)
    is_costly = strides is None or strides[-1] != 1 or (isinstance(rows, int) and rows >= _MANY_ROWS)
    is_even = unit == 1 and isinstance(columns, int) and columns > tile.width and columns % tile.width == 0
    if b.constant() or (is_costly and is_even):
        return Right(panels_of(b, tile.width, unit))
    if unit > 1:
        b = permuted(b.reshaped([batch, depth // unit, unit, columns]), [0, 1, 3, 2])
    b, (batch_stride, row_stride, _) = with_strides(b, [batch, depth // unit, columns * unit])
    return Right(b.base, b.offset, batch_stride, row_stride // unit)


def panels_of(b: View, width: int, unit: int = 1) -> Tensor:
    """As `in_panels`: now for a weight, and at every run for computed floats."""
    batch, depth, columns = b.shape
    panels = ceil_div(columns, width)
    if (load := b.constant()) and b.base is not None:
        size, key = batch * depth * panels * width, (b.key, b.shape, width, unit)
        return packed(key, lambda: in_panels(load(), width, unit), size, b.base.dtype.storage)
    whole = padded(Expression.of(b), [0, -static(columns) % width], 0).views[0]
    return as_tensor(permuted(whole.reshaped([batch, depth, panels, width]), [0, 2, 1, 3]))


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
