"""Running totals along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable

from tmpatch import RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.axes import around_axis

rules = RuleSet("decompose-onnx-cumulative", "CumSum, CumProd and LogCumSumExp")


def _cumulative(
    scan: Callable[[Tensor, int], Tensor],
    identity: int,
    x: Tensor,
    axis: Tensor,
    exclusive: int,
    reverse: int,
) -> Tensor:
    y, along = around_axis(x.widen(), axis.item())
    y = ops.flip(y, along) if reverse else y
    if exclusive:
        shifted = ops.pad(y, [(1, 0), *[(0, 0)] * (y.rank - along - 1)], identity)
        y = ops.narrow(shifted, along, 0, y.shape[along])
    y = scan(y, along)
    return (ops.flip(y, along) if reverse else y).reshape(x.shape)


@rules.rule("CumSum", (11, 14))
def cum_sum(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return _cumulative(ops.cumsum, 0, x, axis, exclusive, reverse)


@rules.rule("CumProd", 26)
def cum_prod(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    return _cumulative(ops.cumprod, 1, x, axis, exclusive, reverse)


@rules.rule("LogCumSumExp", 29)
def log_cum_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    """Doubles the summed window at each step. One shift for all prefixes would underflow the early ones."""
    length, position = x.shape[x.axis(axis)], ops.iota(x.shape, axis)

    def double(step: Tensor, y: Tensor) -> list[Tensor]:
        earlier = ops.take(y, ops.maximum(ops.arange(length) - step, 0), axis)
        return [step * 2, ops.where(position < step, y, _log_add_exp(y, earlier))]

    if isinstance(length, int):  # A gradient needs to know the count.
        doublings: Size = max(length - 1, 0).bit_length()
    else:
        doublings = (ops.constant([1 << bit for bit in range(48)]) < length).to(ops.I64).sum().item()
    return ops.for_loop(doublings, lambda _, *state: double(*state), [ops.constant(1), x.widen()])[1]


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    peak = ops.maximum(a, b)
    return ops.where(abs(peak) < math.inf, peak + ops.log1p(ops.exp(-abs(a - b))), peak)
