"""GridSample, and AffineGrid, which makes its grids."""

from __future__ import annotations

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.sampling import image_shape


@recipe("GridSample")
def grid_sample(d: Draw) -> None:
    rank = d.pick(2, 2, 2, 3, 1) if d.version >= 20 else 2
    prefix = "" if d.version >= 20 else "bi"
    mode = d.pick(None, "nearest", prefix + "linear", prefix + "cubic")
    batch, reach = d.integer(1, 2), d.pick(1, 1.5, 6)
    x = image_shape(d, [batch, d.integer(1, 2), *d.integers(rank, 1, 4)], mode or "linear")
    grid = d.rng.uniform(-reach, reach, [batch, *d.integers(rank, 1, 3), rank]).astype(
        x.dtype if x.dtype in d.allowed("T2") and d.chance(0.7) else d.dtype(1)
    )
    d.node(
        x, grid, mode=mode, padding_mode=d.pick(None, "zeros", "border", "reflection"), align_corners=d.flag()
    )


@recipe("AffineGrid")
def affine_grid(d: Draw) -> None:
    rank, batch = d.pick(2, 3), d.integer(1, 2)
    d.node(
        d.values([batch, rank, rank + 1], d.dtype()),
        size=[batch, 2, *d.integers(rank, 2, 4)],
        align_corners=d.flag(),
    )
