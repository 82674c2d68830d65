"""The writes at computed indices that IREE gets wrong, or does not compile."""

from __future__ import annotations

from functools import partial
from typing import Any

from tmpatch import DType, Tensor
from tmpatch.builder.control import anchored
from tmpatch.builder.creation import opaque
from tmpatch.ir import trace
from tmpatch.ir.dim import Shape
from tmpatch_passes.targets.iree.speed.layout import plain
from tmpatch_passes.targets.iree.target import default


def _writable(x: Tensor) -> Tensor:
    """IREE writes in place, and may do so before the other ops that read `x` have. A slice it copies to its stack.

    It does copy a literal, and a loop's state has been copied already.
    """
    maker = x.value.op
    is_literal = maker is not None and maker.name == "torch.vtensor.literal"
    return x if is_literal or x.value in trace.current().arguments else anchored(x)


@default.spells("aten.slice_scatter")
def update_in_a_copy(x: Tensor, *others: object, shape: Shape, dtype: DType) -> Tensor:
    return plain("slice_scatter", _writable(x), *others, shape=shape, dtype=dtype)


def _scatter(name: str, x: Tensor, axis: int, indices: Tensor, *others: object, **result: Any) -> Tensor:
    if indices.is_constant:
        # With constant updates too, one kernel without inputs would make both, and IREE mixes up its results.
        indices = indices + opaque(0)
    return plain(name, _writable(x), axis, indices, *others, **result)


for _name in ("scatter.src", "scatter_reduce.two"):
    default.spells(f"aten.{_name}")(partial(_scatter, _name))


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
