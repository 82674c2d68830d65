"""The builder's ops in the forms that IREE gets right."""

from __future__ import annotations

from collections.abc import Mapping

from tmpatch import NotApplicable, Tensor, ops
from tmpatch.builder.creation import opaque, sizes_in_shape
from tmpatch.builder.indexing import take_on_axes
from tmpatch.ir.dim import Shape
from tmpatch_passes.targets.iree.target import default
from tmpatch_passes.targets.linalg import substitutes


@default.spells(ops.tanh)
def tanh(x: Tensor) -> Tensor:
    """By default, IREE cannot link a float64 tanh."""
    if x.dtype is not ops.F64 or x.known is not None:
        raise NotApplicable
    return substitutes.tanh(x)


@default.spells(sizes_in_shape)
def computed_sizes_in_shape(vector: Tensor, shape: Shape) -> Tensor:
    """IREE would store each element by its place, and gets the extent of that store wrong."""
    return (vector + opaque(0)).reshape(shape)


@default.spells(take_on_axes)
def one_gather(x: Tensor, vectors: Mapping[int, Tensor]) -> Tensor:
    """IREE stores the result of every gather."""
    if len(vectors) < 2:
        raise NotApplicable
    axes = range(max(vectors) + 1)
    indices = [vectors[axis] if axis in vectors else ops.arange(x.shape[axis]) for axis in axes]
    return ops.gather(
        x, [each.reshape([each.size, *[1] * (axes[-1] - axis)]) for axis, each in zip(axes, indices)]
    )
