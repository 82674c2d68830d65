"""Launches Winograd's convolution, where it pays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmpatch import Size, Tensor, ops
from tmpatch_passes.lib.windows import Slide
from tmpatch_passes.targets.iree_cpu.fusion.expressions import Expression, Pending, stored, with_strides
from tmpatch_passes.targets.iree_cpu.fusion.heavy import packed
from tmpatch_passes.targets.iree_cpu.fusion.moves import broadcast
from tmpatch_passes.targets.iree_cpu.fusion.products import in_panels, multiply, panels_of
from tmpatch_passes.targets.iree_cpu.fusion.views import View, static
from tmpatch_passes.targets.iree_cpu.kernels.language import ceil_div
from tmpatch_passes.targets.iree_cpu.kernels.launch import Result, launch
from tmpatch_passes.targets.iree_cpu.kernels.product import Window
from tmpatch_passes.targets.iree_cpu.kernels.tiles import best_tile
from tmpatch_passes.targets.iree_cpu.kernels.window import Image
from tmpatch_passes.targets.iree_cpu.kernels.winograd import (
    RESULTS,
    TAPS,
    TERMS,
    plan,
    weight_transform,
    winograd,
)

_FEWEST_CHANNELS, _FEWEST_FILTERS = 16, 8
_SHORTEST_SIDE = 6
# The transformed weights are four times as large, and are read anew for every few patches. So the more pairs of a
# channel and a filter there are, the more patches it takes, and still more if each run transforms them.
_PAIRS_PER_PATCH, _COMPUTED_PAIRS_PER_PATCH = 4096, 2048
_ASSUMED_PATCHES = 9


def suits_winograd(batch: Size, w: View, slides: Sequence[Slide]) -> bool:
    """w is [1, taps * channels, filters]."""
    if any((each.kernel, each.stride, each.dilation) != (TAPS, 1, 1) for each in slides):
        return False
    _, depth, filters = map(static, w.shape)
    channels, sides = depth // TAPS**2, [each.count for each in slides]
    if channels < _FEWEST_CHANNELS or filters < _FEWEST_FILTERS:
        return False
    if any(isinstance(side, int) and side < _SHORTEST_SIDE for side in sides):
        return False
    in_image = ops.product(ceil_div(side, RESULTS) for side in sides)
    patches = (batch if isinstance(batch, int) else 1) * (
        in_image if isinstance(in_image, int) else _ASSUMED_PATCHES
    )
    return channels * filters <= patches * (_PAIRS_PER_PATCH if w.constant() else _COMPUTED_PAIRS_PER_PATCH)


def by_winograd(finish: Expression, x: View, w: View, window: Window) -> Tensor:
    channels, filters = static(x.shape[3]), static(w.shape[2])
    formula, tile = finish.formula(ops.product(finish.pending[0].shape[:-1]), filters), best_tile(filters)
    size = plan(x.shape[0], window, channels, filters, tile)
    x, (pixel_stride, _) = with_strides(x, [ops.product(x.shape[:3]), channels])
    image, taps = Image(x.base, x.offset, pixel_stride, channels), panels_of(w, tile.width)
    results = finish.result, Result([size.groups * size.scratch(tile)], ops.F32)
    weights = _transformed(w, taps, tile.width), taps
    return launch(winograd, size.groups, *results, formula, size, image, window, *weights, tile=tile)[0]


def _transformed(w: View, taps: Tensor, width: int) -> Tensor:
    panels, transform = ceil_div(w.shape[2], width), weight_transform()
    shape = panels, TERMS, taps.size // panels // TAPS**2
    if load := w.constant():

        def terms() -> np.ndarray:
            with np.errstate(all="ignore"):
                mixed = (transform @ load().reshape(TAPS**2, -1)).astype(np.float32)
            return in_panels(mixed.reshape(1, -1, static(w.shape[2])), width)

        return packed((w.key, w.shape, width, TERMS), terms, ops.product(shape), ops.F32)
    left = broadcast(View.of(ops.constant(transform, ops.F32)), [panels, *transform.shape])
    right = View.of(taps).reshaped([panels, TAPS**2, shape[2]])
    return stored(Expression.of(Pending(multiply, [left, right], shape, ops.F32)))
