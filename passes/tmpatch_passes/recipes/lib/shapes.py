"""Ways to regroup and to cut a shape."""

from __future__ import annotations

import math

import numpy as np

from tmpatch.testing import Draw


def refactored(d: Draw, shape: list[int]) -> list[int]:
    """Another shape with as many elements."""
    size = math.prod(shape)
    if not size:
        return [int(n) for n in d.rng.permutation([0, *d.integers(d.integer(0, 2), 1, 3)])]
    if len(shape) > 1 and d.chance(0.4):
        at = d.integer(0, len(shape) - 2)
        return [*shape[:at], shape[at] * shape[at + 1], *shape[at + 2 :]]
    target = []
    for _ in range(d.integer(0, 3)):
        target.append(d.pick(*(n for n in range(1, size + 1) if size % n == 0)))
        size //= target[-1]
    return [*target, size] if size > 1 or d.chance() else target


def parts(d: Draw, size: int, count: int) -> list[int]:
    """`count` lengths, perhaps zero, that add up to `size`."""
    return np.diff([0, *sorted(d.integers(count - 1, 0, size)), size]).tolist()
