"""Ops that put the contents of windows back into an image."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.checks import require_none
from tmpatch_passes.lib.windows import Ints, counts, per_axis, slides, spatial_shape

rules = RuleSet("decompose-onnx-unpooling", "Col2Im and MaxUnpool")


@rules.rule("Col2Im", 18)
def col2im(
    x: Tensor, image_shape: Tensor, block_shape: Tensor, *, dilations: Ints, pads: Ints, strides: Ints
) -> Tensor:
    if x.rank != 3:
        raise InvalidModel(f"its input must have rank 3, but is {x}")
    image, block = image_shape.ints(), block_shape.ints()
    window = slides(image, block, strides, dilations, pads)
    volume, places = ops.product(block), ops.product(counts(window))
    channels = x.shape[1] // volume
    is_whole = ops.equal(channels * volume, x.shape[1]) & ops.equal(places, x.shape[2])
    ops.require(is_whole, "its input does not hold a whole block for each place in the image")
    x = x.reshape([x.shape[0], channels, volume * x.shape[2]])

    # Each pixel gathers from the few windows that cover it, on axes that follow the image's.
    covering = [(slide.span + slide.stride - 1) // slide.stride for slide in window]
    shape = (*image, *covering)
    tap, place, is_read = ops.constant(0), ops.constant(0), ops.constant(True)
    for axis, slide in enumerate(window):
        pixel = ops.iota(shape, axis) + slide.before
        at = pixel // slide.stride - ops.iota(shape, len(window) + axis)
        offset = pixel - at * slide.stride
        is_tap = (offset < slide.span) & ops.equal(offset % slide.dilation, 0)
        is_read = is_tap & (at >= 0) & (at < slide.count) & is_read
        tap, place = tap * slide.kernel + offset // slide.dilation, place * slide.count + at
    flat = [ops.product(image), ops.product(covering)]
    values = ops.take(x, ops.where(is_read, tap * places + place, 0).reshape(flat), 2)
    values = ops.where(is_read.reshape(flat), values, ops.constant(0, x.dtype))
    y = values.max(-1) if x.dtype is ops.BOOL else values.sum(-1)
    return y.to(x.dtype).reshape([*x.shape[:2], *image])


@rules.rule("MaxUnpool", (9, 11, 22))
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints,
    strides: Ints,
) -> Tensor:
    rank = len(spatial_shape(x))
    kernel, pads = per_axis("kernel_shape", kernel_shape, rank, 1), per_axis("pads", pads, 2 * rank, 0)
    shape = list(x.shape[:2])
    for axis, stride in enumerate(per_axis("strides", strides, rank, 1)):
        shape.append((x.shape[2 + axis] - 1) * stride + kernel[axis] - pads[axis] - pads[rank + axis])
    if output_shape is not None:
        shape = (
            ops.with_shape(output_shape, [x.rank]).ints()
            if not output_shape.is_static
            else output_shape.ints()
        )
        if len(shape) != x.rank:
            raise InvalidModel(f"output_shape must have {x.rank} sizes, but has {len(shape)}")
    size = ops.product(shape)
    indices = ops.with_shape(indices, x.shape).reshape([x.size])
    y = ops.full([size], 0, x.dtype)
    if 0 not in x.shape:
        require_none((indices < 0) | (indices >= size), "an index is out of range")
        y = ops.scatter(y, indices, x.reshape([x.size]))
    return y.reshape(shape)
