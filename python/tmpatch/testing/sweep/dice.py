"""Seeded choices: options, shapes and tensor values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

T = TypeVar("T")
Shape = Sequence[int]

HALVES: tuple[np.dtype, ...] = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
FLOATS: tuple[np.dtype, ...] = (np.dtype(np.float32), np.dtype(np.float64), *HALVES)
INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
PLAIN: tuple[np.dtype, ...] = (*FLOATS, *INTEGERS, np.dtype(bool))

_MOST_ELEMENTS = 100
_LARGE_ELEMENTS = 1200


class Dice:
    """The same seed gives the same choices."""

    def __init__(self, seed: Sequence[int]) -> None:
        self.rng = np.random.default_rng(list(seed))

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.rng.random() < probability)

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def integers(self, count: int, low: int, high: int) -> list[int]:
        return [self.integer(low, high) for _ in range(count)]

    def pick(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def maybe(self, value: T, probability: float = 0.5) -> T | None:
        """`value`, or None, which leaves an input or attribute out."""
        return value if self.chance(probability) else None

    def flag(self) -> int | None:
        """A boolean attribute: absent, off or on."""
        return self.pick(None, 0, 1, 1, 0)

    def sample(self, size: int, count: int | None = None) -> list[int]:
        """`count` different numbers below `size` in any order; by default, at least one of them."""
        count = self.integer(min(1, size), size) if count is None else count
        return [int(i) for i in self.rng.permutation(size)[:count]]

    def shape(self, min_rank: int = 0, max_rank: int = 5, *, empty: bool = True) -> list[int]:
        ranks = [r for r in (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5) if min_rank <= r <= max_rank]
        shape = [self.pick(1, 2, 2, 3, 3, 4, 5) for _ in range(self.pick(*ranks))]
        while math.prod(shape) > _MOST_ELEMENTS:
            shape[shape.index(max(shape))] -= 1
        if shape and empty and self.chance(0.07):
            shape[self.integer(0, len(shape) - 1)] = 0
        return shape

    def sometimes_large(self, shape: Shape) -> list[int]:
        """A few shapes get a long axis, since a large constant is stored in another form than a small one."""
        shape = list(shape)
        if shape and all(shape) and self.chance(0.05):
            shape[self.integer(0, len(shape) - 1)] *= _LARGE_ELEMENTS // math.prod(shape)
        return shape

    def broadcastable(self, shape: Shape) -> list[int]:
        """A shape that broadcasts to `shape`."""
        if self.chance(0.35):
            return list(shape)
        return [1 if self.chance(0.3) else n for n in shape[self.pick(0, self.integer(0, len(shape))) :]]

    def values(self, shape: Shape, dtype: Any, low: float = -3, high: float = 3) -> np.ndarray:
        """Ordinary values within the bounds. Some tensors are full of ties, and a few hold one value."""
        dtype = np.dtype(dtype)
        size = () if self.chance(0.06) else tuple(shape)
        drawn: Any
        if dtype.kind == "b":
            drawn = self.rng.random(size) < 0.5
        elif dtype.kind in "iu":
            info = np.iinfo(dtype)
            drawn = self.rng.integers(max(math.ceil(low), info.min), min(int(high), info.max) + 1, size)
        else:
            drawn = self.rng.uniform(low, high, size)
            if self.chance(0.3):
                drawn = np.clip(np.round(drawn * 2) / 2 + 0.0, low, high)
        return np.broadcast_to(drawn, tuple(shape)).astype(dtype, order="C")

    def awkward(self, shape: Shape, dtype: Any, *, nan: bool = True) -> np.ndarray:
        """Like `values`, but half of the tensors also hold NaN, infinities or the type's extremes."""
        dtype = np.dtype(dtype)
        array = self.values(shape, dtype, *((-9, 9) if dtype.kind in "iu" else (-3, 3)))
        if dtype.kind == "b" or self.chance():
            return array
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            return self.sprinkle(array, [low, low + 1, high, high - 1, high // 2 + 1, high // 2, 0])
        return self.sprinkle(
            array, [np.inf, -np.inf, 0.0, -0.0, 100.0, -100.0, 1e-3, 1.0, -1.0] + [np.nan] * 2 * nan
        )

    def sprinkle(self, array: np.ndarray, specials: Sequence[float]) -> np.ndarray:
        """Replace about a third of the elements."""
        chosen = np.array(specials, array.dtype)[self.rng.integers(0, len(specials), array.shape)]
        return np.asarray(np.where(self.rng.random(array.shape) < 0.35, chosen, array), array.dtype)

    def distinct(self, shape: Shape, dtype: Any) -> np.ndarray:
        """No ties in up to 128 elements, for ops whose spec does not break them."""
        size = math.prod(shape)
        dtype = np.dtype(dtype)
        steps = self.rng.permutation(size) * (2 if dtype.kind == "u" else 1) - (dtype.kind != "u") * (
            size // 2
        )
        return np.asarray(steps / 8 if dtype in FLOATS else steps).astype(dtype).reshape(shape)
