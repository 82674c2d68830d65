"""The writes at computed indices that IREE gets wrong, or does not compile."""

from __future__ import annotations

from functools import partial

from tmpatch import DType, NotApplicable, Tensor
from tmpatch.builder.control import anchored
from tmpatch.ir import trace
from tmpatch.ir.dim import Shape
from tmpatch_passes.targets.iree.speed.layout import plain
from tmpatch_passes.targets.iree.target import default


def _write_into_a_copy(name: str, x: Tensor, *others: object, shape: Shape, dtype: DType) -> Tensor:
    """IREE writes into a dynamic fill in place, though other ops read it. A slice it copies to its stack.

    A loop's state has been copied already.
    """
    if x.is_static or x.value in trace.current().arguments:
        raise NotApplicable
    return plain(name, anchored(x), *others, shape=shape, dtype=dtype)


for _name in ("scatter.src", "scatter_reduce.two", "slice_scatter"):
    default.spells(f"aten.{_name}")(partial(_write_into_a_copy, _name))


@default.fails(
    "OneHot",
    "IREE's VM has no float64 to read a run-time float depth as",
    witness="(int64[2] i = {0, 2}, float d = {3}, float[2] v = {0, 1}) => (float[2,?] y) { y = OneHot(i, d, v) }",
    rule="one_hot",
    opset=11,
)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor) -> bool:
    return depth.dtype.is_float and not depth.is_constant


@default.fails(
    "ReverseSequence",
    "IREE fails where time comes first",
    witness="(float[3,2] x, int64[2] n = {3, 2}) => (float[3,2] y) { y = ReverseSequence(x, n) }",
    opset=10,
)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int) -> bool:
    return batch_axis != 0
