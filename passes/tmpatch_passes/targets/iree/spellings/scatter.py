"""The writes at computed indices that IREE gets wrong, or does not compile."""

from __future__ import annotations

from typing import Any

from tmpatch import DType, NotApplicable, Tensor
from tmpatch.targets import Shape, anchored, current_block, opaque, plain
from tmpatch_passes.targets.iree.target import iree


def _needs_a_copy(x: Tensor) -> bool:
    """IREE writes in place, and may do so before the other ops that read `x` have. A slice it copies to its stack.

    It does copy a literal, and a loop's state has been copied already.
    """
    maker = x.value.op
    is_literal = maker is not None and maker.name == "torch.vtensor.literal"
    return not is_literal and x.value not in current_block().arguments


@iree.spells("aten.slice_scatter")
def update_in_a_copy(x: Tensor, *others: object, shape: Shape, dtype: DType) -> Tensor:
    if not _needs_a_copy(x):
        raise NotApplicable
    return plain("slice_scatter", anchored(x), *others, shape=shape, dtype=dtype)


def _scatter(
    name: str, x: Tensor, axis: int, indices: Tensor, updates: Tensor, *others: object, **result: Any
) -> Tensor:
    if indices.is_constant and updates.is_constant:
        # One kernel without inputs would make both, and IREE mixes up its results.
        indices = indices + opaque(0)
    elif not _needs_a_copy(x):
        raise NotApplicable
    return plain(name, anchored(x) if _needs_a_copy(x) else x, axis, indices, updates, *others, **result)


@iree.spells("aten.scatter.src")
def scatter_in_a_copy(*operands: Any, **result: Any) -> Tensor:
    return _scatter("scatter.src", *operands, **result)


@iree.spells("aten.scatter_reduce.two")
def scatter_reduce_in_a_copy(*operands: Any, **result: Any) -> Tensor:
    return _scatter("scatter_reduce.two", *operands, **result)


@iree.fails(
    "OneHot",
    "IREE's VM has no float64 to read a run-time float depth as",
    witness="(int64[2] i = {0, 2}, float d = {3}, float[2] v = {0, 1}) => (float[2,?] y) { y = OneHot(i, d, v) }",
    rule="one_hot",
    opset=11,
)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor) -> bool:
    return depth.dtype.is_float and not depth.is_constant


@iree.fails(
    "ReverseSequence",
    "IREE fails where time comes first",
    witness="(float[3,2] x, int64[2] n = {3, 2}) => (float[3,2] y) { y = ReverseSequence(x, n) }",
    opset=10,
)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int) -> bool:
    return batch_axis != 0
