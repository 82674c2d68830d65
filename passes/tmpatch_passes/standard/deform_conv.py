"""DeformConv: a convolution whose taps are moved by data."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.convolution import checked_weights
from tmpatch_passes.lib.interpolation import sample
from tmpatch_passes.lib.windows import Ints, along, counts, slides

rules = RuleSet("decompose-onnx-deform-conv", "DeformConv")


@rules.rule("DeformConv", (19, 22))
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    offset_group: int,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    w = checked_weights(x, w, kernel_shape, group)
    batch, channels, sizes, kernel = x.shape[0], w.shape[1] * group, x.shape[2:], w.shape[2:]
    if offset_group < 1 or (isinstance(channels, int) and channels % offset_group):
        raise InvalidModel(f"{channels} channels cannot be split into {offset_group} offset groups")
    window = slides(sizes, kernel, strides, dilations, pads)
    rank, places, images = len(window), counts(window), batch * offset_group
    taps, area = ops.product(kernel), ops.product(places)

    offset = ops.with_shape(offset, (batch, offset_group * taps * rank, *places))
    offset = offset.widen().reshape([images, *kernel, rank, *places])
    positions = []
    for axis, slide in enumerate(window):
        tap, place = (ops.iota((*kernel, *places), at) for at in (axis, rank + axis))
        regular = tap * slide.dilation + place * slide.stride - slide.before
        shift = ops.squeeze(ops.narrow(offset, 1 + rank, axis, 1), 1 + rank)
        positions.append((shift + regular).reshape([images, taps * area]))
    x = (
        ops.with_shape(x, (batch, channels, *sizes))
        .widen()
        .reshape([images, channels // offset_group, *sizes])
    )
    columns = sample(x, positions, "linear", "zeros")
    if mask is not None:
        mask = ops.with_shape(mask, (batch, offset_group * taps, *places))
        columns = columns * mask.reshape([images, 1, taps * area])

    depth = w.shape[1] * taps
    y = w.widen().reshape([group, w.shape[0] // group, depth]) @ columns.reshape([batch, group, depth, area])
    y = y.reshape([batch, w.shape[0], *places])
    return y if bias is None else y + along(ops.with_shape(bias, w.shape[:1]), 1, y.rank)
