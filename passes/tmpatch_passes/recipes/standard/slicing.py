"""Ops that cut, join and repeat tensors."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.shapes import parts


@recipe("Tile")
def tile(d: Draw) -> None:
    shape, dtype = d.shape(1 if d.version == 1 else 0, 4), d.dtype()
    x = d.awkward(shape, dtype)
    if d.version > 1:
        d.node(x, repeats=[d.pick(1, 1, 2, 2, 3, d.pick(0, 1)) for _ in shape])
        return
    tiles, axis = d.integer(1, 3), d.axis(len(shape))
    d.node(x, tiles=np.array(tiles, dtype), axis=np.array(axis, dtype))
    d.expect(np.concatenate([x] * tiles, axis))


@recipe("Concat")
def concat(d: Draw) -> None:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    pieces = []
    for _ in range(d.integer(1, 4)):
        shape[axis] = d.pick(0, 1, 1, 2, 2, 3)
        pieces.append(d.awkward(shape, d.dtype()))
    d.node(*pieces, axis=None if d.version == 1 and axis == 1 else axis)
    if d.version == 1:
        d.expect(np.concatenate(pieces, axis))


@recipe("Split")
def split(d: Draw) -> None:
    shape, count = d.shape(1, 4), d.integer(1, 4)
    axis = d.axis(len(shape))
    sizes = d.maybe(parts(d, shape[axis], count))
    if sizes is None:
        chunk = d.integer(1, 3)
        short = d.pick(0, min(chunk, count) - 1) if d.version >= 18 else 0
        shape[axis] = chunk * count - short
    x = d.awkward(shape, d.dtype())
    d.results(
        x,
        outputs=count,
        axis=axis if axis or d.version == 1 else d.maybe(0),
        split=sizes,
        num_outputs=None if sizes else count,
    )
    if d.version == 1:
        d.expect(*np.split(x, np.cumsum(sizes)[:-1] if sizes else count, axis))


@recipe("Slice")
def slice_(d: Draw) -> None:
    shape = d.shape(1)
    axes = d.maybe(d.axes(len(shape)), 0.75)
    index = d.dtype(1) if d.version > 1 else np.dtype(np.int64)
    far = int(np.iinfo(index).max)
    stepped = d.has("steps") and d.chance(0.6)
    starts, ends, steps = [], [], []
    for axis in axes or range(len(shape)):
        size = shape[axis]
        step = d.pick(1, 1, 2, 3, -1, -1, -2) if stepped and size else 1
        low = d.pick(0, d.integer(0, size // 2), d.integer(-size, size), -size - 2, d.pick(0, -far - 1))
        high = d.pick(size, d.integer(size // 2, size), -1, size + 3, far)
        starts.append(low if step > 0 else high)
        ends.append(high if step > 0 else low)
        steps.append(step)
    given = {"starts": starts, "ends": ends, "axes": axes, "steps": steps if stepped else None}
    d.node(
        d.awkward(shape, d.dtype()), op=None, **{name: np.array(v, index) for name, v in given.items() if v}
    )


@recipe("Trilu")
def trilu(d: Draw) -> None:
    d.node(d.awkward(d.shape(2), d.dtype()), k=d.maybe(d.integer(-5, 5), 0.7), upper=d.flag())
