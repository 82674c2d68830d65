"""GridSample, and AffineGrid, which makes its grids."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.checks import choice
from tmpatch_passes.lib.interpolation import sample, total
from tmpatch_passes.lib.windows import along, spatial_shape

rules = RuleSet("decompose-onnx-grid-sample", "GridSample and AffineGrid")


@rules.rule("GridSample", (16, 20, 22))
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


@rules.rule("AffineGrid", 20)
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
