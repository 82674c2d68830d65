"""Reductions of an expression, which is computed as it is read."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Size, Tensor, ops
from tmpatch_passes.targets.iree_cpu.fusion.expressions import CannotFuse, Expression, stored, with_strides
from tmpatch_passes.targets.iree_cpu.fusion.views import View
from tmpatch_passes.targets.iree_cpu.kernels.elementwise import ELEMENTS_PER_GROUP
from tmpatch_passes.targets.iree_cpu.kernels.language import ceil_div
from tmpatch_passes.targets.iree_cpu.kernels.launch import Result, TooManyArguments, launch
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine
from tmpatch_passes.targets.iree_cpu.kernels.reduction import reduce_columns, reduce_rows
from tmpatch_passes.targets.iree_cpu.kernels.rows import Rows

_PARTS = 8


def reduced(x: Expression, axes: Sequence[int], kind: str, shape: Sequence[Size]) -> Tensor:
    """One run of adjacent axes at a time, the innermost first."""
    stop = start = max(axes) + 1
    while start - 1 in axes:
        start -= 1
    others, rest = [axis for axis in axes if axis < start], (*x.shape[:start], *x.shape[stop:])
    sizes = [ops.product(part) for part in (x.shape[:start], x.shape[start:stop], x.shape[stop:])]
    result = Result(rest if others else shape, x.dtype)
    try:
        y = _launch(x, *sizes, kind=kind, result=result)
    except (CannotFuse, TooManyArguments):
        y = _launch(Expression.of(View.of(stored(x))), *sizes, kind=kind, result=result)
    return reduced(Expression.of(View.of(y)), others, kind, shape) if others else y


def per_group(size: Size) -> int:
    """How many rows of this size are enough work for one group."""
    return max(ELEMENTS_PER_GROUP // size, 1) if isinstance(size, int) else 8


def as_rows(x: View) -> tuple[Size, Rows, int]:
    """For a kernel that takes whole rows: its groups, its operand and its lanes."""
    count, columns = ops.product(x.shape[:-1]), x.shape[-1]
    x, (stride, _) = with_strides(x, [count, columns])
    matrix = Rows(x.base, x.offset, stride, count, columns, per_group(columns))
    return ceil_div(count, matrix.per_group), matrix, machine().lanes_for(columns)


def _launch(x: Expression, outer: Size, count: Size, inner: Size, *, kind: str, result: Result) -> Tensor:
    if x.pending:
        raise CannotFuse
    if inner != 1:
        return _down_columns(x, outer, count, inner, kind, result)
    sizes = [outer, 1] if count == 1 else x.sizes([outer, count])
    if sizes is None:
        raise CannotFuse
    formula = x.formula(outer, 1) if count == 1 else x.vectorised(sizes)
    counts = outer, per_group(count), count // sizes[-1], sizes[-1]
    groups = ceil_div(outer, per_group(count))
    return launch(reduce_rows, groups, result, formula, *counts, kind=kind, lanes=_lanes(sizes[-1]))[0]


def _down_columns(x: Expression, outer: Size, count: Size, inner: Size, kind: str, result: Result) -> Tensor:
    """Many rows of few columns go in parts, or one thread would have them all."""
    formula, lanes = x.formula(outer * count, inner), _lanes(inner)
    strips, size = ceil_div(inner, lanes), count * inner
    is_split = isinstance(size, int) and size >= _PARTS * ELEMENTS_PER_GROUP
    parts = _PARTS if is_split and strips * (outer if isinstance(outer, int) else 1) < _PARTS else 1
    groups = outer * parts * strips
    written = result if parts == 1 else Result([outer, parts, inner], result.dtype)
    y = launch(reduce_columns, groups, written, formula, count, inner, parts, kind=kind, lanes=lanes)[0]
    if parts == 1:
        return y
    return _down_columns(
        Expression.of(View.of(y)), outer, parts, inner, "sum" if kind == "mean" else kind, result
    )


def _lanes(size: Size) -> int:
    """Several registers' worth, whose sums do not wait for one another."""
    lanes = machine().lanes_for(size)
    return lanes * 4 if not isinstance(size, int) or size > 2 * lanes else lanes
