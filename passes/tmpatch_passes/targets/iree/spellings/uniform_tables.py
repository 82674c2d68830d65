"""IREE makes a fill of a gather from a table of equal elements, and a sum of that adds only some of them."""

from __future__ import annotations

from tmpatch import DType, NotApplicable, Tensor, ops
from tmpatch.targets import Shape
from tmpatch_passes.targets.iree.target import iree

_GLANCE = 1024


@iree.spells("aten.index_select", "aten.index.Tensor_hacked_twin", "aten.gather")
def gather_of_equal_elements(x: Tensor, *_where: object, shape: Shape, dtype: DType) -> Tensor:
    if not x.is_constant or x.dtype.is_narrow or x.size == 0:
        raise NotApplicable
    elements = x.load().reshape(-1)
    bits = elements.view(f"V{elements.itemsize}")
    # The first few settle it for nearly every table, without reading the rest from disk.
    if any((part != bits[0]).any() for part in (bits[:_GLANCE], bits)):
        raise NotApplicable
    return ops.full(shape, ops.constant(elements[0], dtype), dtype)
