"""The Reduce ops, ArgMax and ArgMin."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from tmpatch import Declared, Tensor, Unsupported, leave_to_stock, ops
from tmpatch_passes.lib.axes import axis_flags, without_flagged
from tmpatch_passes.lib.stock import family

rules = family("repair-onnx-reductions", "The Reduce ops, ArgMax and ArgMin")

_WITH_LAST_STEP = ("ReduceL2", "ReduceLogSum")

Formula = Callable[[Tensor, Sequence[int]], Tensor]


def _real(x: Tensor) -> Tensor:
    return x.widen() if x.dtype.is_float else x.to(ops.F64)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.mean(axes) if x.dtype.is_float or x.dtype.bits == 64 else x.to(ops.I64).mean(axes)


def _sum_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return (x.widen() * x.widen()).sum(axes)


def _l2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ops.sqrt(_sum_square(_real(x), axes))


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    x = _real(x)
    peak = x.max(axes, keepdims=True)
    peak = ops.where(abs(peak) < math.inf, peak, 0)
    return ops.log(ops.exp(x - peak).sum(axes)) + ops.squeeze(peak, axes)


def _reduce(
    formula: Formula, x: Tensor, axes: Tensor | None, keepdims: int, noop: int, declared: Declared
) -> Tensor:
    if axes is None or axes.size == 0:
        flags = [int(not noop)] * x.rank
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


def _reduction(
    op: str,
    old: tuple[int, ...],
    new: tuple[int, ...],
    formula: Formula,
    trusted: Callable[[Tensor], bool],
    fault: str,
    witness: str,
    witness_opset: int | None = None,
) -> None:
    """Versions `old` have the axes as an attribute, and `new` as an input."""
    name = re.sub(r"(?<=.)([A-Z])", r"_\1", op).lower()

    def stock_is_right(x: Tensor, axes: Tensor | None) -> bool:
        return (axes is None or axes.is_constant or axes.size == 0) and x.rank > 0 and trusted(x)

    @rules.rule(
        op,
        new,
        name=name,
        reason=f"stock needs constant axes, and {fault}",
        witness=f"(float[2,2] x = {{1, 2, 3, 4}}, int64[1] a = {{1}}) => (float[2] y) {{ y = {op}<keepdims=0>(x, a) }}",
        witness_opset=new[0],
    )
    def by_input(
        x: Tensor,
        axes: Tensor | None = None,
        *,
        keepdims: int,
        noop_with_empty_axes: int,
        outputs: Sequence[Declared],
    ) -> Tensor:
        y = _reduce(formula, x, axes, keepdims, noop_with_empty_axes, outputs[0])
        # Stock takes a reduction that keeps the shape for finished, and crashes if a step is still to come.
        leave_to_stock(stock_is_right(x, axes) and not (op in _WITH_LAST_STEP and y.shape == x.shape))
        return y

    @rules.rule(
        op,
        old,
        name=f"{name}_by_attribute",
        reason=f"stock {fault}",
        witness=witness.replace("Reduce", op),
        witness_opset=witness_opset,
    )
    def by_attribute(x: Tensor, *, axes: list[int] | None, keepdims: int) -> Tensor:
        listed = None if axes is None else ops.constant(axes)
        leave_to_stock(stock_is_right(x, listed))
        return _reduce(formula, x, listed, keepdims, 0, Declared())


def _wide_float(x: Tensor) -> bool:
    return x.dtype in (ops.F32, ops.F64)


def _wide(x: Tensor) -> bool:
    return x.dtype in (ops.F32, ops.F64, ops.I32, ops.I64)


# Each is a fault of stock's, a model that shows it, and perhaps its opset.
_ROUNDS = (
    "accumulates 16-bit floats in their own type",
    "(float16[20000] x) => (float16[1] y) { a = Abs(x) y = Reduce(a) }",
)
_STATIC = ("fails on dynamic dims", "(float[n3] x) => (float[1] y) { y = Reduce(x) }")
_SKIPS = ("skips opsets before 13", "(float[2,0] x) => (float[2,1] y) { y = Reduce<axes=[1]>(x) }", 11)
_NARROWS = ("takes every root in float32", "(double[2] x = {1, 1e50}) => (double[1] y) { y = Reduce(x) }")
_OVERFLOWS = ("overflows on large values", "(float[2] x = {1000, 1001}) => (float[1] y) { y = Reduce(x) }")

_OLD = (1, 11, 13)
_reduction("ReduceSum", (1, 11), (13,), Tensor.sum, _wide, *_ROUNDS)
_reduction("ReduceMean", _OLD, (18,), _mean, _wide_float, *_ROUNDS)
_reduction("ReduceProd", _OLD, (18,), ops.prod, lambda x: _wide(x) and x.is_static, *_STATIC)
_reduction("ReduceMax", (1, 11, 12, 13), (18, 20), Tensor.max, lambda x: True, *_SKIPS)
_reduction("ReduceMin", (1, 11, 12, 13), (18, 20), Tensor.min, lambda x: True, *_SKIPS)
_reduction("ReduceL1", _OLD, (18,), lambda x, axes: abs(x).sum(axes), _wide, *_ROUNDS)
_reduction("ReduceL2", _OLD, (18,), _l2, lambda x: x.dtype is ops.F32, *_NARROWS)
_reduction("ReduceSumSquare", _OLD, (18,), _sum_square, _wide, *_ROUNDS)
_reduction("ReduceLogSum", _OLD, (18, 28), lambda x, axes: ops.log(_real(x).sum(axes)), _wide_float, *_ROUNDS)
_reduction("ReduceLogSumExp", _OLD, (18, 28), _log_sum_exp, lambda x: False, *_OVERFLOWS)


def _arg_reduction(op: str, find: Callable[[Tensor, int, bool], Tensor]) -> None:
    @rules.rule(
        op,
        (1, 11, 12, 13),
        name=f"arg_{op[3:].lower()}",
        reason="stock miscounts select_last_index along a dynamic axis",
        witness=f"(float[n6] x = {{2, 3, 1, 3, 1, 2}}) => (int64[1] y) {{ y = {op}<select_last_index=1>(x) }}",
    )
    def arg_reduction(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        size = x.shape[x.axis(axis)]
        leave_to_stock(not select_last_index or isinstance(size, int))
        if select_last_index:
            return size - 1 - find(ops.flip(x, axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))


_arg_reduction("ArgMax", ops.argmax)
_arg_reduction("ArgMin", ops.argmin)
