"""The convolutions and pools that IREE gets wrong."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor
from tmpatch_passes.lib.windows import Ints, Slide, needs_exact_fit, slides
from tmpatch_passes.targets.iree.target import iree

_STOPS_SHORT = "where a window's only place leaves elements over, IREE takes the whole axis for the window"


@iree.spells(needs_exact_fit)
def stops_short(slide: Slide) -> bool:
    return slide.stops_short


@iree.fails(
    "Conv",
    _STOPS_SHORT,
    witness="(float[1,2,3,3] x, float[2,2,2,2] w) => (float[1,2,1,1] y) { y = Conv<strides=[2,2]>(x, w) }",
)
@iree.fails(
    "ConvInteger",
    _STOPS_SHORT,
    witness="""(uint8[1,2,3,3] x, uint8[2,2,2,2] w, uint8 z = {3}) => (int32[1,2,1,1] y)
        { y = ConvInteger<strides=[2,2]>(x, w, z, z) }""",
)
def conv(
    x: Tensor,
    w: Tensor,
    *,
    auto_pad: str,
    dilations: Ints,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints,
) -> bool:
    window = slides(x.shape[2:], kernel_shape or w.shape[2:], strides, dilations, pads, auto_pad)
    return any(slide.stops_short for slide in window)


def _short_pool(op: str) -> str:
    return f"""(float[1,1,3,3] x = {{1, 2, 9, 3, 4, 9, 9, 9, 9}}) => (float[1,1,1,1] y)
        {{ y = {op}<kernel_shape=[2,2], strides=[2,2]>(x) }}"""


@iree.fails("MaxPool", _STOPS_SHORT, witness=_short_pool("MaxPool"))
@iree.fails("AveragePool", _STOPS_SHORT, witness=_short_pool("AveragePool"))
@iree.fails("LpPool", _STOPS_SHORT, witness=_short_pool("LpPool"))
def pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Ints,
    kernel_shape: Sequence[int],
    pads: Ints,
    strides: Ints,
) -> bool:
    window = slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return any(slide.stops_short for slide in window)


@iree.fails(
    "AveragePool",
    "with ceil_mode and a dynamic dim, IREE can give the sum for the mean",
    witness="""(float[n2,n2,6] x) => (float[n2,n2,4] y) { y = AveragePool<ceil_mode=1, kernel_shape=[3]>(x) }""",
)
def average_pool(x: Tensor, *, ceil_mode: int = 0) -> bool:
    return bool(ceil_mode) and not x.is_static


@iree.fails(
    "MaxPool",
    "stock turns uneven pads into data, of a value that IREE rejects",
    witness="(float[1,1,4,4] x) => (float[1,1,4,4] y) { y = MaxPool<kernel_shape=[2,2], pads=[0,0,1,1]>(x) }",
)
def max_pool(
    x: Tensor, *, auto_pad: str, dilations: Ints, kernel_shape: Sequence[int], pads: Ints, strides: Ints
) -> bool:
    window = slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    return not all(slide.is_symmetric for slide in window)
