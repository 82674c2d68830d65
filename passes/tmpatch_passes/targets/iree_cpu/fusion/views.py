"""A tensor that is only another way to read one in memory: reshaped, transposed, sliced, broadcast or gathered."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tmpatch import DType, Size, Tensor, ops


class Factor(NamedTuple):
    """An axis, or part of one. With a `table`, its ith element is at table[i] strides."""

    size: Size
    stride: Size
    table: Tensor | None = None


Axes = list[list[Factor]]


@dataclass(frozen=True, eq=False)
class View:
    """The factors are in row-major order, and need not line up with the axes. So a reshape changes only `shape`.

    Without a `base`, each element is its own address. A constant base may be of a narrower type.
    """

    base: Tensor | None
    offset: Size
    factors: tuple[Factor, ...]
    shape: tuple[Size, ...]
    dtype: DType

    @staticmethod
    def of(x: Tensor) -> View:
        return View(x, 0, _merged([Factor(x.size, 1)]), x.shape, x.dtype.storage)

    @property
    def key(self) -> Hashable:
        return self.base if self.base is None else self.base.value, self.offset, self.factors, self.dtype

    @property
    def is_dense(self) -> bool:
        return (
            all(stride == 1 and table is None for _, stride, table in self.factors) and len(self.factors) < 2
        )

    @property
    def is_uniform(self) -> bool:
        return all(factor.stride == 0 for factor in self.factors)

    @property
    def is_in_memory(self) -> bool:
        """Whether its base holds the very elements."""
        return self.base is not None and self.base.dtype.storage is self.dtype

    @property
    def is_whole(self) -> bool:
        """Whether it is its base, reshaped."""
        is_as_large = self.base is not None and self.base.size == ops.product(
            each.size for each in self.factors
        )
        return self.is_in_memory and self.is_dense and self.offset == 0 and is_as_large

    def reshaped(self, shape: Sequence[Size]) -> View:
        return replace(self, shape=tuple(shape))

    def axes(self, shape: Sequence[Size] | None = None) -> Axes | None:
        """The factors of each axis of this shape, or of its own. None if they do not line up with it."""
        shape = self.shape if shape is None else shape
        if self.is_dense or self.is_uniform:
            step = 0 if self.is_uniform else 1
            return [[Factor(n, step * ops.product(shape[i + 1 :]))] * (n != 1) for i, n in enumerate(shape)]
        pending, axes = list(self.factors), Axes()
        for lacking in reversed(shape):
            axes.insert(0, [])
            while lacking != 1:
                if not pending:
                    return None
                factor = pending.pop()
                if (rest := exact_quotient(lacking, factor.size)) is None:
                    outer = exact_quotient(factor.size, lacking)
                    if outer is None or factor.table is not None:
                        return None
                    pending.append(Factor(outer, factor.stride * lacking))
                    factor, rest = Factor(lacking, factor.stride), 1
                axes[0].insert(0, factor)
                lacking = rest
        return None if pending else axes

    def with_axes(self, axes: Axes, shape: Sequence[Size], skipped: Size = 0) -> View:
        factors = _merged(factor for axis in axes for factor in axis)
        return replace(self, offset=self.offset + skipped, factors=factors, shape=tuple(shape))

    def strides(self, shape: Sequence[Size]) -> list[Size] | None:
        """One for each axis of this shape, if there are such. An axis of size 1 has 0."""
        axes = self.axes(shape)
        if axes is None or any(len(axis) > 1 or (axis and axis[0].table is not None) for axis in axes):
            return None
        return [axis[0].stride if axis else 0 for axis in axes]

    def constant(self) -> Callable[[], np.ndarray] | None:
        """What loads its elements, in the type of its base, if they are known now."""
        base, sizes = (
            self.base,
            [self.offset, *(n for factor in self.factors for n in factor[:2]), *self.shape],
        )
        if base is None or not base.is_constant or not all(isinstance(n, int) for n in sizes):
            return None
        if any(factor.table is not None for factor in self.factors):
            return None

        def load() -> np.ndarray:
            flat = base.load().reshape(-1)[static(self.offset) :]
            # A folded fill repeats one element, so its own stride is 0.
            steps = [static(each.stride) * flat.strides[0] for each in self.factors]
            strided = np.lib.stride_tricks.as_strided(
                flat, [static(each.size) for each in self.factors], steps
            )
            return strided.reshape(list(map(static, self.shape)))

        return load


def static(size: Size) -> int:
    """For a size that the caller has seen to be known."""
    assert isinstance(size, int)
    return size


def exact_quotient(a: Size, b: Size) -> Size | None:
    if a == b:
        return 1
    quotient = a // b
    return quotient if quotient * b == a else None


def common_sizes(splits: Iterable[Sequence[Size]]) -> list[Size] | None:
    """The fewest axes that each of these ways to split one run of elements lines up with."""
    common: list[Size] | None = None
    for split in splits:
        ours, theirs, merged = common, [n for n in split if n != 1], list[Size]()
        if ours is None:
            common = theirs
            continue
        while ours and theirs:
            a, b = ours.pop(), theirs.pop()
            if (rest := exact_quotient(a, b)) is not None:
                merged.insert(0, b)
                ours += [rest] * (rest != 1)
            elif (rest := exact_quotient(b, a)) is not None:
                merged.insert(0, a)
                theirs.append(rest)
            else:
                return None
        if ours or theirs:
            return None
        common = merged
    return common


def _merged(factors: Iterable[Factor]) -> tuple[Factor, ...]:
    merged: list[Factor] = []
    for size, stride, table in factors:
        if merged and table is None and merged[-1].table is None and merged[-1].stride == stride * size:
            merged[-1] = Factor(merged[-1].size * size, stride)
        elif size != 1:
            merged.append(Factor(size, stride, table))
    return tuple(merged)
