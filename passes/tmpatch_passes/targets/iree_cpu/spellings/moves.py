"""Kernels read slices and gathers in place, so they need none of the forms that IREE's own code does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import plain, take_on_axes
from tmpatch_passes.targets.iree_cpu.passes.kernels import TYPES
from tmpatch_passes.targets.iree_cpu.target import iree_cpu


@iree_cpu.spells("aten.slice.Tensor")
def slice_in_place(x: Tensor, *where: Size, shape: Sequence[Size], dtype: DType) -> Tensor:
    if dtype not in TYPES or not dtype.is_float:
        raise NotApplicable
    return plain("slice.Tensor", x, *where, shape=shape, dtype=dtype)


@iree_cpu.spells(take_on_axes)
def take_in_place(x: Tensor, vectors: Mapping[int, Tensor]) -> Tensor:
    for axis, vector in vectors.items():
        x = ops.take(x, vector, axis)
    return x
