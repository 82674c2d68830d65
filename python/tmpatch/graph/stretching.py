"""Proofs about how dynamic sizes broadcast."""

from __future__ import annotations

from tmpatch.errors import InvalidModel
from tmpatch.graph.dim import (
    LARGEST_SIZE,
    Size,
    at_most,
    bounds,
    derive,
    in_order,
    maximum,
    minimum,
    operands_of,
    plain,
)


def broadcast(a: Size, b: Size) -> Size:
    """The size that two axes broadcast to."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) and isinstance(b, int):
        raise InvalidModel(f"sizes {a} and {b} do not broadcast")
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    for one, other in ((a, b), (b, a)):
        if _is_clamped(other, one):
            return one
        # The last element of an axis, and the rest with one put before it, have such sizes.
        if any(_same(other, x) for x in (minimum(one, 1), maximum(one, 1))):
            return one
        if _is_capped(other, one) or _absorbs(one, other) or one.low > 1:
            return one
    return derive("broadcast", in_order(a, b), 0, LARGEST_SIZE)


def may_stretch(size: Size, target: Size) -> bool:
    """Whether `size` can be 1 at run time while `target` is not."""
    low, high = bounds(size)
    if size == target or not low <= 1 <= high:
        return False
    return not (_is_clamped(size, target) or _is_clamped(target, size) or _is_capped(size, target))


def _is_capped(size: Size, axis: Size) -> bool:
    """min(n, c) with c > 1, as from slicing a table of positions, is 1 only where n is."""
    operands = operands_of(size, "min")
    return axis in operands and all(x == axis or bounds(x)[0] > 1 for x in operands)


def _is_clamped(size: Size, axis: Size) -> bool:
    """Whether `size` is max(`axis`, 0), which is `axis`, since no axis is shorter than 0."""
    return _same(size, maximum(plain(axis), 0))


def _absorbs(one: Size, other: Size) -> bool:
    return one == other or any(_absorbs(operand, other) for operand in operands_of(one, "broadcast"))


def _same(a: Size, b: Size) -> bool:
    return at_most(a, b) and at_most(b, a)
