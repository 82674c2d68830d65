"""What stock gets right and wrong of the ops in `standard/pooling.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, Tensor, ops
from tmpatch_passes.lib.windows import SAME, Ints, Slide, slides
from tmpatch_passes.targets.linalg.target import linalg


def _places_right(x: Tensor, window: Sequence[Slide], auto_pad: str, pads: Ints) -> bool:
    """Whether stock puts the windows in the right places. It works pads out as if `?` were the size -1."""
    if auto_pad != "NOTSET" and (auto_pad == "" or any(pads or ())):
        return False
    if auto_pad in SAME and not all(isinstance(s.size, int) or s.stride == 1 for s in window):
        return False
    return x.rank <= 5 and all((s.after < s.span) is True for s in window)


@linalg.converts("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int = 0,
    dilations: Ints,
    kernel_shape: Sequence[int],
    pads: Ints,
    storage_order: int = 0,
    strides: Ints,
    outputs: Sequence[Declared],
) -> bool:
    if not x.dtype.is_float or len(outputs) > 1 or storage_order or (ceil_mode and auto_pad in SAME):
        return False
    window = slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    # Stock turns uneven pads into data, of a wrong type if a size is dynamic.
    pads_right = all(slide.is_symmetric for slide in window) or (x.is_static and not ceil_mode)
    return pads_right and _places_right(x, window, auto_pad, pads)


linalg.fault(
    "MaxPool",
    "stock counts indices within each plane, compares bytes as signed, and mispads dynamic sizes",
    witness="(float[1,2,4] x) => (float[1,2,3] y, int64[1,2,3] i) { y, i = MaxPool<kernel_shape=[2]>(x) }",
)


@linalg.converts("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints,
    kernel_shape: Sequence[int],
    pads: Ints,
    strides: Ints,
) -> bool:
    if x.dtype.is_half or (ceil_mode and (count_include_pad or auto_pad in SAME)):
        return False
    window = slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _places_right(x, window, auto_pad, pads) and all(
        s.is_symmetric and s.dilation == 1 for s in window
    )


linalg.fault(
    "AveragePool",
    "stock divides by the wrong count with dilations, ceil_mode or uneven pads, and sums halves as they are",
    witness="(float[1,1,6] x) => (float[1,1,5] y)"
    " { y = AveragePool<kernel_shape=[2], dilations=[2], pads=[0,1], count_include_pad=1>(x) }",
)


@linalg.converts("LpPool")
def lp_pool(x: Tensor, *, auto_pad: str, ceil_mode: int = 0, dilations: Ints, p: float, pads: Ints) -> bool:
    is_unpadded = auto_pad == "NOTSET" and not ceil_mode and not any(pads or ())
    is_dense = all(dilation == 1 for dilation in dilations or ())
    return x.rank <= 5 and x.dtype is ops.F32 and isinstance(p, int) and is_unpadded and is_dense


linalg.fault(
    "LpPool",
    "stock is wrong with ceil_mode, dilations or pads",
    witness="(float[1,1,5] x) => (float[1,1,3] y) { y = LpPool<kernel_shape=[2], strides=[2], ceil_mode=1>(x) }",
)


@linalg.converts("GlobalAveragePool")
def global_average_pool(x: Tensor) -> bool:
    return 3 <= x.rank <= 5 and not x.dtype.is_half


linalg.fault(
    "GlobalAveragePool",
    "stock stops at three spatial axes, and sums small floats as they are",
    witness="(float[1,2,2,2,2,2] x) => (float[1,2,1,1,1,1] y) { y = GlobalAveragePool(x) }",
)


@linalg.converts("GlobalMaxPool")
def global_max_pool(x: Tensor) -> bool:
    return 3 <= x.rank <= 5


linalg.fault(
    "GlobalMaxPool",
    "stock stops at three spatial axes",
    witness="(float[1,2,2,2,2,2] x) => (float[1,2,1,1,1,1] y) { y = GlobalMaxPool(x) }",
)


@linalg.converts("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float) -> bool:
    return 3 <= x.rank <= 5 and x.dtype is ops.F32 and x.is_static and isinstance(p, int)


linalg.fault(
    "GlobalLpPool",
    "stock stops at three spatial axes, and needs their sizes",
    witness="(float[1,2,2,2,2,2] x) => (float[1,2,1,1,1,1] y) { y = GlobalLpPool(x) }",
    opset=2,
)


@linalg.converts("LRN")
def lrn(x: Tensor, *, size: int) -> bool:
    return x.rank >= 3 and x.is_static and x.dtype is ops.F32 and size % 2 == 1


linalg.fault(
    "LRN",
    "stock fails on dynamic sizes, and puts a window of even size on the wrong side",
    witness="(float[1,n3,2,2] x) => (float[1,n3,2,2] y) { y = LRN<size=3>(x) }",
)
