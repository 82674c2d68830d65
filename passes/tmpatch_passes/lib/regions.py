"""Reading an image inside boxes that are data. Values are laid out [box, row, column, channel]."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tmpatch import InvalidModel, Size, Tensor, ops


def reader(x: Tensor, image: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """A function from rows and columns to all channels of those pixels, in each box's own image."""
    if x.rank != 4:
        raise InvalidModel(f"its input must have rank 4, but is {x}")
    batch, _, height, width = x.shape
    pixels, image = x.widen().transpose([0, 2, 3, 1]), ops.clip(image, 0, batch - 1)[:, None, None]
    return lambda row, column: ops.gather(
        pixels, [image, ops.clip(row, 0, height - 1), ops.clip(column, 0, width - 1)]
    )


def over_samples(
    extents: Sequence[Tensor],
    step: Callable[[Tensor, Size, Size], Tensor],
    y: Tensor,
    most: Sequence[Size] = (),
) -> Tensor:
    """`y = step(y, row, column)` for as many samples as the largest bin has, which is at `most` so many."""
    if 0 in y.shape:
        return y
    rows, columns = (ops.maximum(extent.max().item(), 0) for extent in extents)
    if most:
        rows, columns = map(ops.minimum, (rows, columns), most)
    return ops.for_loop(rows * columns, lambda i, y: [step(y, i // columns, i % columns)], [y])[0]


@ops.spellable
def bin_sums(
    x: Tensor, image: Tensor, axes: Sequence[tuple[Tensor, Tensor, Tensor]], by_samples: Callable[[], Tensor]
) -> Tensor:
    """The sum of the bilinear samples of each bin. Each axis has the bins' starts, length and count of samples."""
    return by_samples()


@ops.spellable
def bin_maxima(x: Tensor, image: Tensor, starts: Sequence[Tensor], extents: Sequence[Tensor]) -> Tensor:
    """The largest pixel of each bin that has any. Rows are given as [box, row, 1], columns as [box, 1, column]."""
    read = reader(x, image)

    def accumulate(y: Tensor, *place: Size) -> Tensor:
        # A small bin reads its last pixel again.
        row, column = (start + ops.minimum(n - 1, i) for start, n, i in zip(starts, extents, place))
        return ops.maximum(y, read(row, column))

    shape = (image.shape[0], starts[0].shape[1], starts[1].shape[2], x.shape[1])
    return over_samples(extents, accumulate, ops.full(shape, -math.inf, x.dtype.accumulator), x.shape[2:])
