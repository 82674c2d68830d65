"""The ways in which integers hold a tensor of real numbers, from a DequantizeLinear to the next QuantizeLinear."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tmpatch import DType, Tensor, Unsupported, ops
from tmpatch_passes.targets.tosa.integer import dialect
from tmpatch_passes.targets.tosa.integer.dialect import CODES, HIGHEST, LOWEST

ROOM = 2.0**28
"""The most steps that a sum is given. `tosa.rescale` requires that its result is below 2^29."""
_MOST_ERROR = 0.9
"""In steps of the result. Two numbers that are less than a step apart round to within a step."""
_LARGEST_SHIFT = 62
_DIGITS = 3


class Grid(NamedTuple):
    """An int8 code stands for (code - zero) · scale."""

    scale: float
    zero: int

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """In float32, as QuantizeLinear computes. NaN gives the lowest code."""
        with np.errstate(all="ignore"):
            codes = np.rint(np.float32(values) / np.float32(self.scale)) + self.zero
        return np.asarray(np.nan_to_num(codes, nan=LOWEST).clip(LOWEST, HIGHEST), np.int64)

    @property
    def reach(self) -> int:
        """The most steps that a code is from zero."""
        return max(HIGHEST - self.zero, self.zero - LOWEST)


class Real(ABC):
    @abstractmethod
    def quantized(self, grid: Grid) -> Tensor:
        """As int8 codes."""

    @abstractmethod
    def fixed(self) -> Fixed: ...

    def in_steps(self, unit: float) -> Fixed:
        """As int32 multiples of this."""
        return self.fixed().in_steps(unit)

    @property
    def largest(self) -> float:
        return self.fixed().largest

    def linear(self) -> tuple[Tensor, Grid]:
        """As int8 codes without any rounding, which convolutions and products of matrices need."""
        raise Unsupported("an operand is not quantised to 8 bits with one scale")


@dataclass(frozen=True, eq=False)
class Fixed(Real):
    """(steps - zero) · scale. `scale`, `most` and `error` are numbers, or vary along one axis of `steps`."""

    steps: Tensor
    scale: Any
    most: Any
    """No element is more steps from zero."""
    error: Any = 0.0
    """No element is further from the true value."""
    zero: int = field(default=0, kw_only=True)

    def quantized(self, grid: Grid) -> Tensor:
        if np.max(self.error) > _MOST_ERROR * grid.scale:
            raise Unsupported("its steps are too fine for what 32 bits keep of its operand")
        return self._rescaled(grid.scale, grid.zero, ops.I8)

    def fixed(self) -> Fixed:
        return self

    def in_steps(self, unit: float) -> Fixed:
        is_whole = np.all(self.scale / unit % 1 == 0)
        if self.steps.dtype is ops.I32 and np.all(self.scale == unit):
            steps = dialect.sub(self.steps, self.zero) if self.zero else self.steps
        else:
            steps = self._rescaled(unit, 0, ops.I32)
        error = np.max(self.error) + (0 if is_whole else unit)
        return Fixed(steps, unit, math.ceil(self.largest / unit), error)

    def wide(self) -> Fixed:
        """In int32, with one scale."""
        is_plain = np.size(self.scale) == 1 and np.max(self.most) <= ROOM * 4
        return self.in_steps(np.max(self.scale) if is_plain else unit_for(self.largest))

    @property
    def largest(self) -> float:
        return float(np.max(self.most * self.scale))

    def _rescaled(self, unit: float, zero: int, dtype: DType) -> Tensor:
        ratio = np.asarray(self.scale / unit, np.float64)
        if self.zero and self.steps.dtype is ops.I32:  # Only bytes can have a zero point.
            if dtype is ops.I8 and math.isclose(self.zero * ratio.item(), zero, rel_tol=1e-12):
                return replace(self, zero=0)._rescaled(unit, 0, dtype)
            return self.wide()._rescaled(unit, zero, dtype)
        shift = np.minimum(31 - np.frexp(ratio)[1], _LARGEST_SHIFT)
        if np.any(shift < 2) or np.any(self.most >= 2.0 ** (shift - 1)):
            raise Unsupported(
                "the scales of its operands and of its result are too far apart for tosa.rescale"
            )
        multiplier = np.minimum(np.rint(np.ldexp(ratio, shift)), 2**31 - 1)
        if ratio.size == 1:
            return dialect.rescale(self.steps, multiplier, shift, self.zero, zero, dtype)
        axis = ratio.shape.index(ratio.size) + self.steps.rank - ratio.ndim
        last = dialect.rescale(ops.moveaxis(self.steps, axis, -1), multiplier, shift, self.zero, zero, dtype)
        return ops.moveaxis(last, -1, axis)


@dataclass(frozen=True, eq=False)
class Table(Real):
    """A function of the int8 `source`, by its value at each code. `codes` hold the same on a `grid`, if any do."""

    source: Tensor
    values: np.ndarray
    codes: Tensor | None = None
    grid: Grid | None = None

    @staticmethod
    def of(codes: Tensor, grid: Grid) -> Table:
        return Table(codes, (CODES - grid.zero).astype(np.float32) * np.float32(grid.scale), codes, grid)

    def quantized(self, grid: Grid) -> Tensor:
        if self.codes is not None and grid == self.grid:
            return self.codes
        return dialect.look_up(self.source, grid.nearest(self.values))

    def linear(self) -> tuple[Tensor, Grid]:
        return super().linear() if self.codes is None or self.grid is None else (self.codes, self.grid)

    def fixed(self) -> Fixed:
        if self.codes is None or self.grid is None:
            return total(self.digits())
        return Fixed(self.codes, self.grid.scale, self.grid.reach, zero=self.grid.zero)

    def digits(self) -> list[Fixed]:
        """Terms that add up to it, each from a table of bytes, since every NPU has those."""
        unit = unit_for(np.abs(self.values).max(), HIGHEST * 256 ** (_DIGITS - 1))
        rest, terms = np.rint(self.values.astype(np.float64) / unit).astype(np.int64), []
        for place in range(_DIGITS):
            digit = (rest - LOWEST) % 256 + LOWEST
            rest = (rest - digit) // 256
            terms.append(Fixed(dialect.look_up(self.source, digit), unit * 256**place, -LOWEST))
        return [replace(terms[0], error=unit / 2), *terms[1:]]


@dataclass(frozen=True, eq=False)
class Constant(Real):
    """steps · scale. The steps are integers where the model has quantised it."""

    steps: np.ndarray
    scale: np.ndarray = field(default_factory=lambda: np.ones(()))

    @property
    def values(self) -> np.ndarray:
        return np.asarray(self.steps * self.scale, np.float64)

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> Constant:
        is_uniform = self.scale.size == 1
        scale = self.scale.reshape(()) if is_uniform else move(np.broadcast_to(self.scale, self.steps.shape))
        return Constant(move(self.steps), scale)

    def quantized(self, grid: Grid) -> Tensor:
        return ops.constant(grid.nearest(self.values), ops.I8)

    def fixed(self) -> Fixed:
        if self.steps.dtype.kind == "i" and self.scale.size == 1 and np.abs(self.steps).max() <= ROOM:
            return self.in_steps(self.scale.item())
        return self.in_steps(unit_for(self.largest))

    def in_steps(self, unit: float) -> Fixed:
        steps = np.rint(self.values / unit)
        error = np.abs(steps * unit - self.values).max()
        return Fixed(ops.constant(steps, ops.I32), unit, np.abs(steps).max(), error)

    @property
    def largest(self) -> float:
        return float(np.abs(self.values).max())

    def linear(self) -> tuple[Tensor, Grid]:
        zero = zero_for(self.steps) if self.steps.dtype.kind == "i" and self.scale.size == 1 else None
        if zero is None:
            return super().linear()
        return ops.constant(self.steps + zero, ops.I8), Grid(self.scale.item(), zero)


@dataclass(frozen=True, eq=False)
class Choice(Real):
    """Each element is one of those of the `parts`, chosen by place or by order. So they can be rounded first."""

    parts: Sequence[Real]
    choose: Callable[..., Tensor]

    def quantized(self, grid: Grid) -> Tensor:
        return self.choose(*(part.quantized(grid) for part in self.parts))

    def fixed(self) -> Fixed:
        unit = unit_for(max(part.largest for part in self.parts))
        parts = [part.in_steps(unit) for part in self.parts]
        steps = self.choose(*(part.steps for part in parts))
        return Fixed(steps, unit, max(part.most for part in parts), max(part.error for part in parts))


def chosen(x: Real, choose: Callable[[Tensor], Tensor], *, by_order: bool = False) -> Real:
    """A `Choice` from one tensor. Codes stay codes."""
    if isinstance(x, Table) and x.codes is not None and x.grid is not None:
        return Table.of(choose(x.codes), x.grid)
    if isinstance(x, Table) and not by_order:
        return Table(choose(x.source), x.values)
    return Choice([x], choose)


def unit_for(largest: float, steps: float = ROOM) -> float:
    if not math.isfinite(largest):
        raise Unsupported("an operand can be infinite or NaN, which no integer holds")
    return float(largest or 1.0) / steps


def zero_for(steps: np.ndarray) -> int | None:
    """The zero point nearest to 0 with which these fit int8."""
    low, high = max(LOWEST - int(steps.min()), LOWEST), min(HIGHEST - int(steps.max()), HIGHEST)
    return min(max(0, low), high) if low <= high else None


def total(terms: Sequence[Real], less: Sequence[Real] = ()) -> Fixed:
    unit = unit_for(sum(each.largest for each in (*terms, *less)))
    parts = [each.in_steps(unit) for each in (*terms, *less)]
    steps = parts[0].steps
    for place, part in enumerate(parts[1:], 1):
        steps = (dialect.add if place < len(terms) else dialect.sub)(steps, part.steps)
    return Fixed(steps, unit, sum(part.most for part in parts), sum(part.error for part in parts))


def product(a: Real, b: Real) -> Fixed:
    if isinstance(b, Constant) and b.steps.ndim == 0 and 0 < (factor := b.values.item()) < math.inf:
        x = a.fixed()
        return replace(x, scale=x.scale * factor, error=x.error * factor)
    x, y = a.fixed().wide(), b.fixed().wide()
    shift = max(math.frexp(x.most * y.most / ROOM)[1], 0)
    unit = x.scale * y.scale * 2**shift
    error = x.error * y.largest + y.error * x.largest + x.error * y.error + (unit if shift else 0)
    return Fixed(dialect.mul(x.steps, y.steps, shift), unit, math.ceil(x.most * y.most / 2**shift), error)


def summed(real: Real, axes: Sequence[int]) -> Fixed:
    """The axes stay, with a size of 1."""
    x = real.fixed().wide()
    count = math.prod(sizes(x.steps)[axis] for axis in axes)
    if x.most * count > ROOM:
        x = x.in_steps(unit_for(x.largest * count))
    return Fixed(dialect.reduce("sum", x.steps, axes), x.scale, x.most * count, x.error * count)


def sizes(x: Tensor) -> list[int]:
    assert x.is_static
    return list(x.shape)  # type: ignore[arg-type]
