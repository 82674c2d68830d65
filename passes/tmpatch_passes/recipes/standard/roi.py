"""Pools over boxes that are data."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe


@recipe("RoiAlign MaxRoiPool")
def regions(d: Draw) -> None:
    dtype, batch, count = d.dtype(), d.integer(1, 2), d.integer(1, 3)
    x = d.values([batch, d.integer(1, 2), *d.integers(2, 4, 6)], dtype)
    corner = d.rng.uniform(0, 3, (count, 2))
    boxes = np.concatenate([corner, corner + d.rng.uniform(0.3, 4, (count, 2))], 1)
    images, scale = d.values([count], np.int64, 0, batch - 1), d.maybe(d.pick(0.5, 1.25))
    if d.op == "MaxRoiPool":
        d.node(
            x,
            np.column_stack([images, boxes]).astype(dtype),
            pooled_shape=d.integers(2, 1, 3),
            spatial_scale=scale,
        )
        return
    d.node(
        x,
        boxes.astype(dtype),
        images,
        mode=d.pick(None, "avg", "max"),
        output_height=d.maybe(d.integer(1, 3), 0.8),
        output_width=d.maybe(d.integer(1, 3), 0.8),
        sampling_ratio=d.pick(None, 0, 1, 2),
        spatial_scale=scale,
        coordinate_transformation_mode=d.pick(None, "half_pixel", "output_half_pixel"),
    )
