"""Convolutions with the channels last, each in the form that IREE runs fastest."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, cast

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import plain
from tmpatch_passes.lib.convolution import checked_weights, is_depthwise
from tmpatch_passes.lib.interpolation import total
from tmpatch_passes.lib.quantization import centered, integer_convolution, per_channel, scalar
from tmpatch_passes.lib.windows import Slide, counts, slides
from tmpatch_passes.targets.iree_cpu.passes.layout import channels_first, channels_last
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

# Each tap is a kernel of its own, or a term of one. Beyond these, compiling takes too long.
_MOST_COPIED_TAPS = 4
_MOST_SUMMED_TAPS = 49
# With more, the weights of IREE's own convolution no longer stay in the cache.
_MOST_DIRECT_FILTERS = 128


@iree_cpu.spells("aten.convolution")
def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    is_transposed: bool,
    _output_pads: Sequence[int],
    group: int,
    **_: object,
) -> Tensor:
    if is_transposed or x.dtype is not ops.F32 or not w.is_static:
        raise NotApplicable
    window = slides(x.shape[2:], w.shape[2:], strides, dilations, [*pads, *pads])
    y = _convolve(x, w, window, group, ops.F32)
    return channels_first(y if bias is None else y + bias)


@iree_cpu.spells(integer_convolution)
def convolution_of_bytes(
    x: Tensor, x_zero: Tensor | None, w: Tensor, w_zero: Tensor | None, **attributes: Any
) -> Tensor:
    """Less their zero points, bytes fit in 16 bits, for which IREE has a kernel."""
    if not {x.dtype, w.dtype} <= {ops.U8, ops.I8} or not w.is_static or 0 in x.shape + w.shape:
        raise NotApplicable
    group = attributes.pop("group")
    w = checked_weights(x, w, attributes.pop("kernel_shape"), group)
    x = ops.with_shape(x, (x.shape[0], w.shape[1] * group, *x.shape[2:]))
    window = slides(x.shape[2:], w.shape[2:], **attributes)
    if not all(slide.has_static_pads for slide in window) or 0 in counts(window):
        raise NotApplicable
    x = centered(x, None if x_zero is None else scalar(x_zero))
    w = centered(w, None if w_zero is None else per_channel(w_zero, 0, w))
    return channels_first(_convolve(x.to(ops.I16), w.to(ops.I16), window, group, ops.I32))


def _convolve(x: Tensor, w: Tensor, window: Sequence[Slide], group: int, dtype: DType) -> Tensor:
    """The result has its channels last."""
    image = ops.pad(channels_last(x), [*((slide.before, slide.after) for slide in window), (0, 0)])
    taps = ops.product(w.shape[2:])
    if is_depthwise(w, group) and taps <= _MOST_SUMMED_TAPS:
        weights = w.reshape([group, taps]).transpose([1, 0]).to(dtype)
        return total(seen.to(dtype) * weights[tap] for tap, seen in enumerate(_taps(image, window)))
    if group == 1 and taps > 1 and _suits_direct(x, w, window):
        arguments = [slide.stride for slide in window], [0, 0], [1, 1], False, [0, 0], 1
        shape = (x.shape[0], w.shape[0], *counts(window))
        y = plain("convolution", ops.moveaxis(image, -1, 1), w, None, *arguments, shape=shape, dtype=dtype)
        return ops.moveaxis(y, 1, -1)
    return _as_product(_windows(image, window), w, group, dtype)


def _suits_direct(x: Tensor, w: Tensor, window: Sequence[Slide]) -> bool:
    """IREE's own convolution copies no windows. It works on up to 8 pixels and 16 filters, which must divide evenly."""
    if x.rank != 4 or x.dtype is not ops.F32 or not all(isinstance(size, int) for size in x.shape[1:]):
        return False
    if any(slide.dilation > 1 or slide.count == 1 or slide.kernel == 1 for slide in window):
        return False
    filters, width = w.shape[0], window[1].count
    return (
        bool(filters <= _MOST_DIRECT_FILTERS)
        and filters % 8 == 0
        and any(width % n == 0 for n in range(4, 9))
    )


def _taps(image: Tensor, window: Sequence[Slide]) -> Iterator[Tensor]:
    """For each tap of the kernel, the pixels that it sees."""
    for offsets in itertools.product(*(range(cast(int, slide.kernel)) for slide in window)):
        seen = image
        for axis, (slide, offset) in enumerate(zip(window, offsets), 1):
            seen = ops.narrow(seen, axis, offset * slide.dilation, slide.count, slide.stride)
        yield seen


def _windows(image: Tensor, window: Sequence[Slide]) -> Tensor:
    """[N, *places, taps * C]."""
    taps, rank = ops.product(slide.kernel for slide in window), len(window)
    if taps <= _MOST_COPIED_TAPS:
        return ops.concat(list(_taps(image, window)), -1)
    indices = [ops.arange(image.shape[0]).reshape([image.shape[0], *[1] * 2 * rank])]
    for axis, slide in enumerate(window):
        sizes: list[Size] = [1] * (2 * rank)
        sizes[axis], sizes[rank + axis] = slide.count, slide.kernel
        indices.append(slide.taps().reshape(sizes))
    return ops.gather(image, indices).reshape([image.shape[0], *counts(window), taps * image.shape[-1]])


def _as_product(windows: Tensor, w: Tensor, group: int, dtype: DType) -> Tensor:
    filters, channels, taps = w.shape[0], w.shape[1], ops.product(w.shape[2:])
    rows, depth, columns = ops.product(windows.shape[:-1]), taps * channels, filters // group
    # Transposed first, since IREE reshapes a constant one element at a time.
    weights = w.transpose([*range(2, w.rank), 1, 0]).reshape([depth, filters])
    if group == 1:
        operands = windows.reshape([rows, depth]), weights
        y = ops.aten("mm", *operands, shape=[rows, filters], dtype=dtype)
    else:
        by_group = windows.reshape([rows, taps, group, channels]).transpose([2, 0, 1, 3])
        weights = weights.reshape([depth, group, columns]).transpose([1, 0, 2])
        y = by_group.reshape([group, rows, depth]).to(dtype) @ weights.to(dtype)
        y = y.transpose([1, 0, 2])
    return y.reshape([*windows.shape[:-1], filters])
