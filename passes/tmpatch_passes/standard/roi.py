"""Pools over boxes that are data. Values are laid out [box, row, column, channel] until the end."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from tmpatch import InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.checks import choice
from tmpatch_passes.lib.interpolation import neighbours, to_index, total
from tmpatch_passes.lib.lookup import require_within
from tmpatch_passes.lib.regions import bin_maxima, bin_sums, over_samples, reader
from tmpatch_passes.lib.windows import along

rules = RuleSet("decompose-onnx-roi", "RoiAlign and MaxRoiPool")


def _columns(rois: Tensor, count: int) -> list[Tensor]:
    """Each column, shaped to broadcast against [box, row, column]."""
    if rois.rank != 2:
        raise InvalidModel(f"its boxes must be a matrix, but are {rois}")
    rois = ops.with_shape(rois, (rois.shape[0], count)).widen()
    return [rois[:, i, None, None] for i in range(count)]


def _bins(shape: Sequence[int], like: Tensor) -> list[Tensor]:
    if len(shape) != 2 or min(shape) < 1:
        raise InvalidModel(f"its result must have a positive height and width, but has {list(shape)}")
    return [ops.iota([1, *shape], axis, like.dtype) for axis in (1, 2)]


@rules.rule("RoiAlign", (10, 16, 22))
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "output_half_pixel",
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Tensor:
    choice(
        "coordinate_transformation_mode", coordinate_transformation_mode, "half_pixel", "output_half_pixel"
    )
    is_mean = choice("mode", mode.lower(), "avg", "max") == "avg"
    is_centred, pooled = coordinate_transformation_mode == "half_pixel", (output_height, output_width)
    left, top, right, bottom = (edge * spatial_scale - 0.5 * is_centred for edge in _columns(rois, 4))
    image = ops.with_shape(batch_indices, rois.shape[:1])
    read = reader(x, image)
    require_within(image, 0, x.shape[0], "a batch index is out of range")
    lengths = [n if is_centred else ops.maximum(n, 1.0) for n in (bottom - top, right - left)]
    steps = [length / count for length, count in zip(lengths, pooled)]
    starts = [edge + i * step for edge, i, step in zip((top, left), _bins(pooled, top), steps)]
    grid = [ops.constant(sampling_ratio, n.dtype) if sampling_ratio > 0 else ops.ceil(n) for n in steps]

    def sample(*place: Tensor) -> Tensor:
        at = [start + (i + 0.5) * step / n for start, i, step, n in zip(starts, place, steps, grid)]
        row, column = ((p >= -1) & (p <= size) for p, size in zip(at, x.shape[2:]))
        rows, columns = (neighbours(ops.clip(p, 0.0, size - 1), "linear") for p, size in zip(at, x.shape[2:]))
        terms = [read(r, c) * (a * b)[..., None] for (r, a), (c, b) in itertools.product(rows, columns)]
        # Both oracles take the largest of the four weighted pixels, and not their sum.
        value = total(terms) if is_mean else functools.reduce(ops.maximum, terms)
        return ops.where((row & column)[..., None], value, 0.0)

    def accumulate(y: Tensor, row: Size, column: Size) -> Tensor:
        place = [ops.constant(i).to(y.dtype) for i in (row, column)]
        counts = (place[0] < grid[0]) & (place[1] < grid[1])
        value = sample(*place)
        return ops.where(counts[..., None], y + value if is_mean else ops.maximum(y, value), y)

    if sampling_ratio > 0:
        i = along(ops.arange(sampling_ratio**2), 0, 4)
        values = sample((i // sampling_ratio).to(top.dtype), (i % sampling_ratio).to(top.dtype))
        y = values.mean(0) if is_mean else values.max(0)
    else:
        y = ops.full((rois.shape[0], *pooled, x.shape[1]), 0.0 if is_mean else -math.inf, top.dtype)
        by_samples = functools.partial(over_samples, [to_index(n) for n in grid], accumulate, y)
        if is_mean:
            y = (
                bin_sums(x, image, list(zip(starts, steps, grid)), by_samples)
                / (grid[0] * grid[1])[..., None]
            )
        else:
            y = by_samples()
        y = ops.where(((grid[0] > 0) & (grid[1] > 0))[..., None], y, 0.0)
    return y.transpose([0, 3, 1, 2])


@rules.rule("MaxRoiPool", (1, 22))
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float) -> Tensor:
    image, *edges = _columns(rois, 5)
    if x.rank != 4:
        raise InvalidModel(f"its input must have rank 4, but is {x}")
    left, top, right, bottom = (_round_away(edge * spatial_scale) for edge in edges)
    starts, extents = [], []
    for first, last, i, count, size in zip(
        (top, left), (bottom, right), _bins(pooled_shape, top), pooled_shape, x.shape[2:]
    ):
        step = ops.maximum(last - first + 1, 1.0) / count
        start, end = (
            ops.clip(to_index(first + n), 0, size) for n in (ops.floor(i * step), ops.ceil((i + 1) * step))
        )
        starts.append(start)
        extents.append(end - start)
    y = bin_maxima(x, to_index(image[:, 0, 0]), starts, extents)
    return ops.where(((extents[0] > 0) & (extents[1] > 0))[..., None], y, 0.0).transpose([0, 3, 1, 2])


def _round_away(x: Tensor) -> Tensor:
    return ops.where(x < 0, ops.ceil(x - 0.5), ops.floor(x + 0.5))
