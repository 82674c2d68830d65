"""The convolutions and pools that TOSA lacks."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch_passes.lib.convolution import as_product
from tmpatch_passes.lib.windows import Slide, along, by_axis
from tmpatch_passes.targets.tosa.target import tosa

_Ints = Sequence[int]

# From this many groups on, stock converts only a depthwise convolution.
_TOO_MANY_GROUPS = 32


def has_convolution(x: Tensor, w: Tensor, group: int) -> bool:
    if x.rank == 5:
        return group == 1 and w.is_static
    return x.rank < 5 and w.is_static and (w.shape[1] == 1 or group < _TOO_MANY_GROUPS)


@tosa.spells("aten.convolution")
def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    strides: _Ints,
    pads: _Ints,
    dilations: _Ints,
    transposed: bool,
    extras: _Ints,
    group: int,
    *,
    shape: Sequence[Size],
    dtype: DType,
) -> Tensor:
    if transposed:
        raise NotApplicable
    if x.dtype in (ops.F64, ops.I32, ops.I64) or not has_convolution(x, w, group):
        window = [Slide(*each, each[-1]) for each in zip(x.shape[2:], w.shape[2:], strides, dilations, pads)]
        y = as_product(x, w, window, group)
        return y if bias is None else y + along(bias, 1, y.rank)
    if x.rank != 3 or x.is_static:
        raise NotApplicable
    placing = [1, *strides], [0, *pads], [1, *dilations], False, [0, *extras], group
    tall = (*shape[:2], 1, shape[2])
    return ops.aten(
        "convolution", x[:, :, None], w[:, :, None], bias, *placing, shape=tall, dtype=dtype
    ).reshape(shape)


@tosa.spells("aten.avg_pool1d", "aten.avg_pool2d")
def average_pool(x: Tensor, kernel: _Ints, strides: _Ints, *_: object, **__: object) -> Tensor:
    if x.dtype is not ops.F64:
        raise NotApplicable
    return by_axis(x, kernel, strides, [1] * len(kernel), Tensor.mean)


@tosa.spells("aten.max_pool1d", "aten.max_pool2d")
def max_pool(
    x: Tensor, kernel: _Ints, strides: _Ints, _pads: _Ints, dilations: _Ints, *_: bool, **__: object
) -> Tensor:
    if x.dtype is not ops.F64:
        raise NotApplicable
    return by_axis(x, kernel, strides, dilations, Tensor.max)
