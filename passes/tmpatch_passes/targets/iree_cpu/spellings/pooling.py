"""Pools in one and two dims, with the channels last."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import NotApplicable, Tensor, ops
from tmpatch_passes.lib.pooling import to_the_first_largest, window_max, window_mean
from tmpatch_passes.lib.windows import Slide, counts
from tmpatch_passes.targets.iree_cpu.fusion import windows
from tmpatch_passes.targets.iree_cpu.fusion.heavy import Heavy
from tmpatch_passes.targets.iree_cpu.passes.layout import channels_first, channels_last
from tmpatch_passes.targets.iree_cpu.spellings.convolution import as_image
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

_per_channel = Heavy(windows.per_channel)


@iree_cpu.spells(window_max)
def max_pool(x: Tensor, window: Sequence[Slide]) -> Tensor:
    return channels_first(_pooled(x, window, "max").to(x.dtype))


@iree_cpu.spells(window_mean)
def average_pool(x: Tensor, window: Sequence[Slide]) -> Tensor:
    return channels_first(_pooled(x, window, "sum") / ops.product(slide.kernel for slide in window))


@iree_cpu.spells(to_the_first_largest)
def max_pool_gradient(g: Tensor, x: Tensor, window: Sequence[Slide]) -> Tensor:
    if x.dtype.accumulator is not ops.F32:
        raise NotApplicable
    image, plane = as_image(x.widen(), window)
    unpooled = Heavy(windows.unpooled, is_finished=False)
    shape = x.shape[0], *x.shape[2:], x.shape[1]
    return channels_first(unpooled(channels_last(g.widen()), image, plane, shape=shape))


def _pooled(x: Tensor, window: Sequence[Slide], kind: str) -> Tensor:
    if x.dtype not in (ops.F32, ops.F16, ops.I8, ops.U8):
        raise NotApplicable
    image, plane = as_image(x.widen(), window)
    return _per_channel(image, None, None, plane, kind, shape=[x.shape[0], *counts(window), x.shape[1]])
