"""IREE reads a slice in place. Where its elements are not adjacent, a gather from it fails to compile, or is wrong.

Many ops gather, so such a slice is made a gather itself, whose result is stored.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import Shape, opaque
from tmpatch_passes.targets.iree.target import iree


@iree.spells("aten.slice.Tensor")
def spaced_elements_by_gathering(
    x: Tensor, axis: int, start: Size, _end: Size, step: int, *, shape: Shape, dtype: DType
) -> Tensor:
    is_innermost = all(size == 1 for size in x.shape[axis + 1 :])
    if not is_innermost or ops.product(shape) in (0, 1) or (step == 1 and shape[axis] != 1):
        raise NotApplicable
    places = ops.arange(shape[axis]) * step + start + opaque(0)
    return ops.aten("index_select", x, axis, places, shape=shape, dtype=dtype)


@iree.spells("onnx.Gather")
def gather_of_one(x: Tensor, indices: Tensor, *, axis: int, rule: Callable[..., Any]) -> Any:
    """IREE cannot vectorise a choice that it fuses with stock's read of a single element."""
    if not (x.known is None and indices.is_constant and indices.size == 1 and x.size == x.shape[axis]):
        raise NotApplicable
    return rule(x, indices)


@iree.fails(
    "Slice",
    "IREE cannot gather from a slice whose elements are not adjacent",
    witness="""(float[n5] x) => (float[4] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {99}, int64[4] i = {1, 0, 0, 1}> {
        odd = Slice(x, one, end, zero, two) y = Gather(odd, i) }""",
    rule="slice",
)
def slice_with_steps(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> bool:
    return steps is not None and any(step != 1 for step in steps.ints())
