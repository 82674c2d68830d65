"""Ops that sample an image at positions that are data."""

from __future__ import annotations

from tmpatch import InvalidModel, Tensor, ops
from tmpatch_passes.convolution import checked_weights
from tmpatch_passes.interpolation import sample, total
from tmpatch_passes.sliding import Ints, along, choice, counts, slides, spatial_shape
from tmpatch_passes.stock import family

rules = family("decompose-onnx-sampling", "GridSample, AffineGrid and DeformConv")


@rules.rule(
    "GridSample",
    (16, 20, 22),
    reason="stock has few of the modes, rounds ties wrongly, and reads out of bounds for a grid far outside",
    witness="(float[1,1,3,3] x, float[1,2,2,2] grid) => (float[1,1,2,2] y)"
    ' { y = GridSample<padding_mode="border">(x, grid) }',
)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Tensor:
    mode = choice("mode", mode, "nearest", "linear", "cubic", "bilinear", "bicubic").removeprefix("bi")
    choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    sizes, points = spatial_shape(x), grid.shape[1:-1]
    if grid.rank != x.rank:
        raise InvalidModel(f"its input is {x}, so its grid cannot be {grid}")
    grid = ops.with_shape(grid, (x.shape[0], *points, len(sizes)))
    grid = grid.widen().reshape([x.shape[0], ops.product(points), len(sizes)])
    positions = []
    for axis, size in enumerate(sizes):
        place = grid[..., len(sizes) - 1 - axis] + 1
        positions.append(place / 2 * (size - 1) if align_corners else (place * size - 1) / 2)
    wide = x if mode == "nearest" else x.widen() if x.dtype.is_float else x.to(ops.F64)
    y = sample(wide, positions, mode, padding_mode, align_corners)
    if y.dtype.is_float and x.dtype.is_integer:
        y = ops.clip(y, float(x.dtype.lowest), float(x.dtype.highest))
    return y.to(x.dtype).reshape([*x.shape[:2], *points])


@rules.rule(
    "AffineGrid",
    20,
    reason="stock has no converter",
    witness="(float[1,2,3] t) => (float[1,2,3,2] y) <int64[4] s = {1, 1, 2, 3}> { y = AffineGrid(t, s) }",
)
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    sizes = size.ints()[2:]
    rank = len(sizes)
    if theta.rank != 3 or rank not in (2, 3):
        raise InvalidModel(f"it needs [N,2,3] and 4 sizes, or [N,3,4] and 5, but has {theta} and {size}")
    theta = ops.with_shape(theta, (theta.shape[0], rank, rank + 1)).widen()
    theta = theta.reshape([theta.shape[0], *[1] * rank, rank, rank + 1])
    terms = [theta[..., rank]]
    for axis, length in enumerate(sizes):
        i = ops.arange(length, theta.dtype)
        place = i * 2 / ops.maximum(length - 1, 1) - 1 if align_corners else (i * 2 + 1) / length - 1
        terms.append(theta[..., rank - 1 - axis] * along(place, 1 + axis, rank + 2))
    return total(terms)


@rules.rule(
    "DeformConv",
    (19, 22),
    reason="stock converts only the 2-D form with even pads, and as loops over single elements",
    witness="(float[1,1,3,3] x, float[1,1,2,2] w, float[1,8,3,2] o) => (float[1,1,3,2] y)"
    " { y = DeformConv<pads=[1,0,0,0]>(x, w, o) }",
)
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
