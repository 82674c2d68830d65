"""Launches the kernels that slide a window over an image whose channels are last."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from tmpatch import Tensor, ops
from tmpatch_passes.lib.windows import Slide
from tmpatch_passes.targets.iree_cpu.fusion.expressions import Expression, as_tensor, with_strides
from tmpatch_passes.targets.iree_cpu.fusion.heavy import dense, packed
from tmpatch_passes.targets.iree_cpu.fusion.moves import permuted
from tmpatch_passes.targets.iree_cpu.fusion.products import convolve
from tmpatch_passes.targets.iree_cpu.fusion.views import View, static
from tmpatch_passes.targets.iree_cpu.fusion.winograd import by_winograd, suits_winograd
from tmpatch_passes.targets.iree_cpu.kernels.language import ceil_div
from tmpatch_passes.targets.iree_cpu.kernels.launch import launch
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine
from tmpatch_passes.targets.iree_cpu.kernels.product import Axis, Window
from tmpatch_passes.targets.iree_cpu.kernels.unpooling import unpooling
from tmpatch_passes.targets.iree_cpu.kernels.window import PIXELS_PER_GROUP, Image, best_block, window

# IREE would fill a short constant of zeros anew at every run.
_LEAST_ZEROS = 512


def convolution(
    finish: Expression, x: View, w: View, padding: View | None, slides: Sequence[Slide], groups: int
) -> Tensor:
    """w is [filters, channels of a group, height, width]. `padding` is a row of the window, where that is not 0."""
    filters, channels, *taps = w.shape
    by_group = permuted(w.reshaped([groups, filters // groups, channels, ops.product(taps)]), [0, 3, 2, 1])
    by_group = by_group.reshaped([groups, ops.product(taps) * channels, filters // groups])
    if all((each.kernel, each.stride, each.before, each.after) == (1, 1, 0, 0) for each in slides):
        return convolve(finish, x, by_group, None)
    size = max(static(channels * taps[-1]), _LEAST_ZEROS)
    zeros = partial(np.zeros, size, np.float32)
    outside = packed(size, zeros, size, ops.F32) if padding is None else as_tensor(padding)
    down, across = map(_axis, slides)
    if groups == 1 and x.dtype is ops.F32 and suits_winograd(x.shape[0], by_group, slides):
        return by_winograd(finish, x, by_group, Window(down, across, outside))
    return convolve(finish, x, by_group, Window(down, across, outside))


def per_channel(
    finish: Expression, x: View, w: View | None, zero: View | None, slides: Sequence[Slide], kind: str
) -> Tensor:
    """w is [channels, taps]."""
    (batch, _, _, channels), (down, across) = x.shape, map(_axis, slides)
    formula = finish.formula(batch * down.count * across.count, channels)
    x, (pixel_stride, _) = with_strides(x, [ops.product(x.shape[:3]), channels])
    image = Image(x.base, x.offset, pixel_stride, channels, zero and as_tensor(zero))
    weights = w and dense(permuted(w, [1, 0]))
    groups = batch * down.count * ceil_div(across.count, PIXELS_PER_GROUP)
    block = best_block(channels, across)
    return launch(
        window, groups, finish.result, formula, image, weights, down, across, kind=kind, block=block
    )[0]


def unpooled(finish: Expression, g: View, x: View, slides: Sequence[Slide]) -> Tensor:
    batch, _, _, channels = x.shape
    lanes, operands = (
        machine().lanes_for(channels),
        (as_tensor(g), as_tensor(x), channels, *map(_axis, slides)),
    )
    return launch(unpooling, batch * ceil_div(channels, lanes), finish.result, *operands, lanes=lanes)[0]


def _axis(slide: Slide) -> Axis:
    return Axis(slide.size, slide.count, slide.kernel, slide.stride, slide.dilation, slide.before)
