"""The Reduce ops, ArgMax and ArgMin."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from tmpatch import Declared, RuleSet, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib.axes import axis_flags, without_flagged
from tmpatch_passes.lib.statistics import root_of_norm

rules = RuleSet("decompose-onnx-reductions", "The Reduce ops, ArgMax and ArgMin")


Formula = Callable[[Tensor, Sequence[int]], Tensor]


def _real(x: Tensor) -> Tensor:
    return x.widen() if x.dtype.is_float else x.to(ops.F64)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.mean(axes) if x.dtype.is_float or x.dtype.bits == 64 else x.to(ops.I64).mean(axes)


def _sum_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return (x.widen() * x.widen()).sum(axes)


def _l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return root_of_norm(_sum_square(_real(x), axes))


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    x = _real(x)
    peak = x.max(axes, keepdims=True)
    peak = ops.where(abs(peak) < math.inf, peak, 0)
    return ops.log(ops.exp(x - peak).sum(axes)) + ops.squeeze(peak, axes)


def _reduce(
    formula: Formula, x: Tensor, axes: Tensor | None, keepdims: int, noop: int, declared: Declared
) -> Tensor:
    if axes is None or axes.size == 0:
        flags: list[Size] = [int(not noop)] * x.rank
    else:
        flags = [flag | (not noop) & ops.equal(axes.size, 0) for flag in axis_flags(axes, x.rank)]
    kept = [ops.where(flag, 1, size) for flag, size in zip(flags, x.shape)]
    if all(isinstance(flag, int) for flag in flags):
        y = formula(x, [axis for axis, flag in enumerate(flags) if flag]).to(x.dtype)
        return y.reshape(kept) if keepdims else y
    # Split each axis in two, a kept and a reduced one, of which one has size 1 at run time.
    reduced = [ops.where(flag, size, 1) for flag, size in zip(flags, x.shape)]
    y = formula(x.reshape([n for pair in zip(kept, reduced) for n in pair]), range(1, 2 * x.rank, 2)).to(
        x.dtype
    )
    if keepdims:
        return y
    rank = x.rank - axes.size if axes is not None and isinstance(axes.size, int) else declared.rank
    if rank is None:
        raise Unsupported("the number of axes is known only at run time, and so is the rank of the result")
    return y.reshape(without_flagged(kept, flags, rank))


def _reduction(op: str, old: tuple[int, ...], new: tuple[int, ...], formula: Formula) -> None:
    """Versions `old` have the axes as an attribute, and `new` as an input."""
    name = re.sub(r"(?<=.)([A-Z])", r"_\1", op).lower()

    @rules.rule(op, new, name=name)
    def by_input(
        x: Tensor,
        axes: Tensor | None = None,
        *,
        keepdims: int,
        noop_with_empty_axes: int,
        outputs: Sequence[Declared],
    ) -> Tensor:
        return _reduce(formula, x, axes, keepdims, noop_with_empty_axes, outputs[0])

    @rules.rule(op, old, name=f"{name}_by_attribute")
    def by_attribute(x: Tensor, *, axes: list[int] | None, keepdims: int) -> Tensor:
        return _reduce(formula, x, None if axes is None else ops.constant(axes), keepdims, 0, Declared())


_OLD = (1, 11, 13)
_reduction("ReduceSum", (1, 11), (13,), Tensor.sum)
_reduction("ReduceMean", _OLD, (18,), _mean)
_reduction("ReduceProd", _OLD, (18,), ops.prod)
_reduction("ReduceMax", (1, 11, 12, 13), (18, 20), Tensor.max)
_reduction("ReduceMin", (1, 11, 12, 13), (18, 20), Tensor.min)
_reduction("ReduceL1", _OLD, (18,), lambda x, axes: abs(x).sum(axes))
_reduction("ReduceL2", _OLD, (18,), _l2)
_reduction("ReduceSumSquare", _OLD, (18,), _sum_square)
_reduction("ReduceLogSum", _OLD, (18, 28), lambda x, axes: ops.log(_real(x).sum(axes)))
_reduction("ReduceLogSumExp", _OLD, (18, 28), _log_sum_exp)


def _arg_reduction(op: str, find: Callable[[Tensor, int, bool], Tensor]) -> None:
    @rules.rule(op, (1, 11, 12, 13), name=f"arg_{op[3:].lower()}")
    def arg_reduction(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        size = x.shape[x.axis(axis)]
        others = ops.product(n for place, n in enumerate(x.shape) if place != x.axis(axis))
        ops.require((size > 0) | (others < 1), "an empty axis has no best element")
        if select_last_index:
            return size - 1 - find(ops.flip(x, axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))


_arg_reduction("ArgMax", ops.argmax)
_arg_reduction("ArgMin", ops.argmin)
