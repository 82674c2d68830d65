"""IREE reads a slice in place. Where its elements are not adjacent, a gather from it fails to compile, or is wrong.

Many ops gather, so such a slice is made a gather itself, whose result is stored.
"""

from __future__ import annotations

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


@iree.fails("Gather", "IREE cannot vectorise what it fuses with the read of a single element")
def gather_of_one(x: Tensor, indices: Tensor, *, axis: int) -> bool:
    return x.known is None and indices.is_constant and indices.size == 1 and x.size == x.shape[axis]


@iree.fails("Slice", "IREE cannot gather from a slice whose elements are not adjacent")
def slice_with_steps(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> bool:
    return steps is not None and any(step != 1 for step in steps.ints())
