"""Elementwise ops that have not been computed yet, and how they come to be."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, cast

from tmpatch import DType, Size, Tensor, ops
from tmpatch_passes.targets.iree_cpu.fusion.views import Factor, View, common_sizes
from tmpatch_passes.targets.iree_cpu.kernels.elementwise import ELEMENTS_PER_GROUP, Part, elementwise
from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula, Scalar, Source, Step
from tmpatch_passes.targets.iree_cpu.kernels.language import ceil_div
from tmpatch_passes.targets.iree_cpu.kernels.launch import MOST_WORDS, Fixed, Result, TooManyArguments, launch
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine
from tmpatch_passes.targets.iree_cpu.kernels.transposition import Move, Moves, transposition

# Numbers that are worth a kernel of their own. Any other is an argument, so that layers can share one.
_COMMON_NUMBERS = (0, 1, -1, 0.5, math.inf, -math.inf)
_MOST_STEPS = 64
_MOST_SCALAR_STEPS = 2
_MOST_MOVES = 8


class CannotFuse(Exception):
    """The elements of an operand are not in an order that the kernel can read."""


@dataclass(frozen=True, eq=False)
class Pending:
    """A heavy op whose kernel waits for the elementwise ops that will finish its result."""

    launch: Callable[..., Tensor]
    """Takes that expression, then the operands."""
    operands: Sequence[Any]
    shape: tuple[Size, ...]
    dtype: DType

    @property
    def key(self) -> Hashable:
        return self


class Number(NamedTuple):
    value: Size | float
    dtype: DType

    @property
    def key(self) -> Hashable:
        return self.value.hex() if isinstance(self.value, float) else self.value, self.dtype


Leaf: TypeAlias = View | Number | Pending


@dataclass(frozen=True, eq=False)
class Operation:
    function: str
    operands: tuple[Hashable, ...]
    """Each is an operation, a leaf's key, or None."""
    dtype: DType


@dataclass(frozen=True, eq=False)
class Expression:
    """All its leaves have as many elements as it has, so they pair up in row-major order whatever their shapes."""

    leaves: Mapping[Hashable, Leaf]
    operations: tuple[Operation, ...]
    shape: tuple[Size, ...]
    dtype: DType

    @staticmethod
    def of(leaf: Leaf) -> Expression:
        return Expression({leaf.key: leaf}, (), () if isinstance(leaf, Number) else leaf.shape, leaf.dtype)

    @staticmethod
    def applied(
        function: str, operands: Sequence[Expression | None], like: Tensor, dtype: DType
    ) -> Expression:
        given = [x for x in operands if x is not None]
        operation = Operation(function, tuple(x and x.root for x in operands), dtype)
        operations = dict.fromkeys(each for x in given for each in x.operations)
        leaves = {key: leaf for x in given for key, leaf in x.leaves.items()}
        return Expression(leaves, (*operations, operation), like.shape, dtype)

    @property
    def root(self) -> Hashable:
        return self.operations[-1] if self.operations else next(iter(self.leaves))

    @property
    def views(self) -> list[View]:
        return [leaf for leaf in self.leaves.values() if isinstance(leaf, View)]

    @property
    def pending(self) -> list[Pending]:
        return [leaf for leaf in self.leaves.values() if isinstance(leaf, Pending)]

    @property
    def is_of_numbers(self) -> bool:
        return all(isinstance(leaf, Number) for leaf in self.leaves.values())

    @property
    def result(self) -> Result:
        return Result(self.shape, self.dtype)

    def reshaped(self, shape: Sequence[Size]) -> Expression:
        return replace(self, shape=tuple(shape))

    def fits_a_kernel(self) -> bool:
        sizes = self.sizes()
        if sizes is None or len(self.pending) > 1 or len(self.operations) > _MOST_STEPS:
            return False
        # Two words for a buffer or a size, and a size more for each axis on which it is not dense.
        words = sum(4 + 2 * len(sizes) * (not (x.is_dense or x.is_uniform)) for x in self.views) + len(
            self.leaves
        )
        return words + 4 * len(sizes) + 8 <= MOST_WORDS

    def sizes(self, *splits: Sequence[Size]) -> list[Size] | None:
        """Axes along which every leaf has one stride, and which also line up with the `splits`."""
        views = [x for x in self.views if not (x.is_dense or x.is_uniform)]
        own = [[factor.size for factor in x.factors] for x in views]
        sizes = common_sizes([*splits, *own] or [[ops.product(self.shape)]])
        return sizes if sizes is not None and all(x.axes(sizes) for x in views) else None

    def formula(self, rows: Size, columns: Size) -> Formula:
        """For a kernel that has its elements as such a matrix, and vectors along its rows."""
        sizes = self.sizes([rows, columns])
        if sizes is None or (columns != 1 and sizes[-1] != columns):
            raise CannotFuse
        return self.vectorised(sizes + [1] * (columns == 1))

    def vectorised(self, sizes: Sequence[Size]) -> Formula:
        if any(_is_scattered(x, sizes) for x in self.views):
            raise CannotFuse
        return self.over(sizes)

    def over(self, sizes: Sequence[Size]) -> Formula:
        places = {key: place for place, key in enumerate((*self.leaves, *self.operations))}
        steps = tuple(Step(x.function, tuple(map(places.get, x.operands)), x.dtype) for x in self.operations)
        return Formula(sizes[1:-1], [_argument(leaf, sizes) for leaf in self.leaves.values()], Fixed(steps))

    def with_stored(self, leaves: Sequence[Leaf]) -> Expression:
        """With these leaves computed by kernels of their own."""
        new = {x.key: View.of(stored(Expression.of(x))) for x in leaves}
        return replace(self, leaves={key: new.get(key, leaf) for key, leaf in self.leaves.items()})


def _argument(leaf: Leaf, sizes: Sequence[Size]) -> Source | Scalar | None:
    if isinstance(leaf, View):
        return source(leaf, sizes)
    if isinstance(leaf, Pending):
        return None
    value, dtype = leaf
    is_passed = dtype is ops.F32 and value not in _COMMON_NUMBERS if isinstance(value, int | float) else True
    return Scalar(value if is_passed else Fixed(value), dtype)


def source(x: View, sizes: Sequence[Size]) -> Source:
    """There is always an axis for the rows."""
    if x.is_dense and x.factors:
        return Source(x.base, x.dtype, known(x.offset), None)
    axes = x.axes([1, *sizes] if len(sizes) == 1 else sizes)
    assert axes is not None
    factors = [axis[0] if axis else Factor(1, 0) for axis in axes]
    strides = [known(factor.stride) for factor in factors]
    return Source(x.base, x.dtype, known(x.offset), strides, [factor.table for factor in factors])


def known(size: Size) -> Size | Fixed:
    """A kernel is faster for knowing that a stride is 0 or 1."""
    return Fixed(size) if size in (0, 1) else size


def _is_scattered(x: View, sizes: Sequence[Size]) -> bool:
    """Whether the elements along a row are neither adjacent nor one and the same."""
    last = x.factors[-1] if x.factors and sizes[-1] != 1 else Factor(1, 0)
    return last.stride not in (0, 1) or last.table is not None


def stored(x: Expression) -> Tensor:
    if x.pending:
        (pending,) = x.pending
        try:
            return pending.launch(x, *pending.operands)
        except (CannotFuse, TooManyArguments):
            if not x.operations:
                raise
            x = x.with_stored([pending])
    sizes = x.sizes() or [1]
    if x.operations:
        is_long = len(x.operations) > _MOST_SCALAR_STEPS
        x = x.with_stored(
            [each for each in x.views if _is_scattered(each, sizes) and (is_long or _moves(each))]
        )
    elif x.views and (moves := _moves(x.views[0])):
        groups, arguments = moves.in_groups()
        return launch(
            transposition, groups, x.result, x.views[0].base, arguments, lanes=min(machine().lanes, 8)
        )[0]
    whole = View(None, 0, (Factor(ops.product(x.shape), 1),), x.shape, x.dtype)
    return assembled(x.result, [(x, whole)])


def _moves(x: View) -> Moves | None:
    """As a transposition, if some other axis than the last is adjacent in memory."""
    if not x.is_in_memory or x.dtype is not ops.F32 or any(each.table is not None for each in x.factors):
        return None
    moves, source, place = list[Move](), x.offset, cast(Size, 0)
    for n, (size, stride, _) in enumerate(x.factors):
        step = ops.product(each.size for each in x.factors[n + 1 :])
        if isinstance(stride, int) and stride < 0 and n < len(x.factors) - 1:  # It is read forwards.
            source, place, stride, step = (
                source + stride * (size - 1),
                place + step * (size - 1),
                -stride,
                -step,
            )
        moves.append(Move(size, stride, step))
    if not 2 <= len(moves) <= _MOST_MOVES or moves[-1].source in (0, 1):
        return None
    *outer, across = moves
    down: list[Move] = []
    while (run := ops.product(each.size for each in down)) in [each.source for each in outer]:
        down.insert(0, outer.pop([each.source for each in outer].index(run)))
    return Moves(outer, down, across, source, place) if down else None


def assembled(result: Result, parts: Sequence[tuple[Expression, View]]) -> Tensor:
    """Each expression goes where a view of the result says. Together they cover it."""
    arguments, groups = [], 0
    for x, place in parts:
        splits = [] if place.is_dense else [[factor.size for factor in place.factors]]
        if x.pending or x.sizes(*splits) is None:
            x = Expression.of(View.of(stored(x)))
        sizes, size = x.sizes(*splits) or [1], ops.product(x.shape)
        is_scattered = any(_is_scattered(each, sizes) for each in (*x.views, place))
        lanes = 1 if is_scattered else machine().lanes_for(sizes[-1])
        arguments.append(Part(x.over(sizes), source(place, sizes), size, sizes[-1], Fixed(lanes)))
        groups += ceil_div(size, ELEMENTS_PER_GROUP)
    return launch(elementwise, groups, result, arguments)[0]


def in_memory(x: View) -> View:
    """As a dense part of a buffer of its own type."""
    return x if x.is_dense and x.is_in_memory else copied(x)


def copied(x: View) -> View:
    return View.of(stored(Expression.of(x)))


def as_tensor(x: View) -> Tensor:
    """A whole buffer with its elements, in some shape."""
    base = (x if x.is_whole else copied(x)).base
    assert base is not None
    return base


def with_strides(x: View, shape: Sequence[Size], adjacent: bool = True) -> tuple[View, list[Size]]:
    """As a buffer with a stride for each axis of this shape, of which the last is 1 if it must be `adjacent`."""
    strides = x.strides(shape) if x.is_in_memory else None
    if strides is None or (adjacent and shape[-1] != 1 and strides[-1] != 1):
        x = copied(x)
        strides = x.strides(shape)
    assert strides is not None
    return x, strides


def with_axes(x: View, simple: int | None = None) -> tuple[View, list[list[Factor]]]:
    """Copied if need be, so that its factors line up with its axes, and the axis `simple` has just a stride."""
    axes = x.axes()
    if axes is None or (
        simple is not None and (len(axes[simple]) > 1 or any(f.table is not None for f in axes[simple]))
    ):
        x = copied(x)
        axes = x.axes()
    assert axes is not None
    return x, axes
