"""Pools and Resize on images whose channels are last."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from tmpatch import NotApplicable, Size, Tensor, ops
from tmpatch_passes.targets.iree_cpu.passes.layout import channels_first, channels_last
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

_WIDEST_WINDOW = 16


@iree_cpu.spells("aten.max_pool1d", "aten.max_pool2d", "aten.max_pool3d")
def max_pool(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    _ceil: bool,
    *,
    shape: Sequence[Size],
    **_: object,
) -> Tensor:
    return _pool(x, kernel, strides, pads, dilations, shape, ops.maximum)


@iree_cpu.spells("aten.avg_pool1d", "aten.avg_pool2d", "aten.avg_pool3d")
def average_pool(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    *_others: object,
    shape: Sequence[Size],
    **_: object,
) -> Tensor:
    return _pool(x, kernel, strides, pads, [1] * len(kernel), shape, operator.add) / ops.product(kernel)


def _pool(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    shape: Sequence[Size],
    combine: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """One axis at a time, as an elementwise op on shifted slices."""
    if x.channels_last is None or any(pads) or max(kernel) > _WIDEST_WINDOW:
        raise NotApplicable
    y = channels_last(x)
    for axis, (size, stride, dilation, count) in enumerate(zip(kernel, strides, dilations, shape[2:]), 1):
        y = functools.reduce(
            combine, [ops.narrow(y, axis, tap * dilation, count, stride) for tap in range(size)]
        )
    return channels_first(y)


@iree_cpu.fails("Resize", "stock works out every place and weight again for each element, which is slower")
def resize() -> bool:
    return True
