"""Pools in the forms that neither lowering gets right: dilated, or of three dims."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import NotApplicable, Tensor
from tmpatch_passes.lib.windows import by_axis
from tmpatch_passes.targets.dataflow.target import dataflow

_Ints = Sequence[int]


@dataflow.spells("aten.max_pool1d", "aten.max_pool2d", "aten.max_pool3d")
def max_pool(
    x: Tensor, kernel: _Ints, strides: _Ints, _pads: _Ints, dilations: _Ints, *_: bool, **__: object
) -> Tensor:
    if len(kernel) < 3 and max(dilations) == 1:
        raise NotApplicable
    return by_axis(x, kernel, strides, dilations, Tensor.max)


@dataflow.spells("aten.avg_pool3d")
def average_pool(x: Tensor, kernel: _Ints, strides: _Ints, *_: object, **__: object) -> Tensor:
    return by_axis(x, kernel, strides, [1] * len(kernel), Tensor.mean)
