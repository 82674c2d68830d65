"""Reading an image between its pixels."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence

from tmpatch import Size, Tensor, ops

# Beyond any image, and small enough for every integer type that a back end may use for indices.
_FAR = float(1 << 30)
# With a gather each for more neighbours than this, compiling takes too long.
_MOST_UNROLLED = 16


def to_index(position: Tensor) -> Tensor:
    """A whole float as an integer. NaN, whose conversion is undefined, lands far outside."""
    return ops.where(position > -_FAR, ops.minimum(position, _FAR), -_FAR).to(ops.I64)


def total(terms: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def _cubic_near(distance: Tensor, a: float) -> Tensor:
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def _cubic_far(distance: Tensor, a: float) -> Tensor:
    return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a


def filter_weight(distance: Tensor, mode: str, a: float) -> Tensor:
    """The triangle, or Keys' cubic, at a distance that is not negative."""
    if mode == "linear":
        return ops.maximum(1 - distance, 0.0)
    far = ops.where(distance < 2, _cubic_far(distance, a), 0.0)
    return ops.where(distance <= 1, _cubic_near(distance, a), far)


def neighbours(position: Tensor, mode: str, a: float = -0.75) -> list[tuple[Tensor, Tensor]]:
    """The index and weight of each pixel that a linear or cubic sample reads. Indices may be out of range."""
    position = ops.clip(position, -_FAR, _FAR)
    left = ops.floor(position)
    index, t = to_index(left), position - left
    if mode == "linear":
        return [(index, 1 - t), (index + 1, t)]
    weights = _cubic_far(t + 1, a), _cubic_near(t, a), _cubic_near(1 - t, a), _cubic_far(2 - t, a)
    return [(index + offset, weight) for offset, weight in enumerate(weights, -1)]


def sample(x: Tensor, positions: Sequence[Tensor], mode: str, padding: str, align_corners: int = 0) -> Tensor:
    """Sample [N, C, *sizes] at [N, P] positions along each spatial axis, in pixels. Gives [N, C, P]."""
    if mode == "nearest":
        return _pixels(x, [to_index(ops.rint(position)) for position in positions], padding, align_corners)
    axes = [neighbours(position, mode) for position in positions]

    def term(corner: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        indices, weights = zip(*corner)
        weight: Tensor = functools.reduce(operator.mul, weights).to(x.dtype)
        return _pixels(x, indices, padding, align_corners) * weight[:, None]

    taps = len(axes[0])
    if taps ** len(axes) <= _MOST_UNROLLED:
        return total(map(term, itertools.product(*axes)))
    tables = [[ops.stack(column) for column in zip(*axis)] for axis in axes]

    def add_corner(i: Size, y: Tensor) -> list[Tensor]:
        places = [i // taps**axis % taps for axis in range(len(axes))]
        return [y + term([(index[at], weight[at]) for (index, weight), at in zip(tables, places)])]

    zeros = ops.full([*x.shape[:2], positions[0].shape[1]], 0, x.dtype)
    y: Tensor = ops.for_loop(taps ** len(axes), add_corner, [zeros])[0]
    return y


def _pixels(x: Tensor, indices: Sequence[Tensor], padding: str, align_corners: int) -> Tensor:
    flat, inside = ops.constant(0), ops.constant(True)
    for index, size in zip(indices, x.shape[2:]):
        held = (
            _reflect(index, size, align_corners) if padding == "reflection" else ops.clip(index, 0, size - 1)
        )
        flat, inside = flat * size + held, ops.equal(held, index) & inside
    planes = x.reshape([*x.shape[:2], ops.product(x.shape[2:])])
    values = ops.take_along_axis(planes, ops.broadcast_to(flat[:, None], (*x.shape[:2], flat.shape[1])), 2)
    return ops.where(inside[:, None], values, ops.constant(0, x.dtype)) if padding == "zeros" else values


def _reflect(index: Tensor, size: Size, align_corners: int) -> Tensor:
    """Mirror in the centres of the outer pixels if the corners are aligned, and else in their edges."""
    period = ops.maximum(2 * (size - 1 if align_corners else size), 1)
    index = index % period
    return ops.where(index < size, index, period - (0 if align_corners else 1) - index)
