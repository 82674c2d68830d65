"""The builder's ops in the forms that IREE gets right."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import Shape, opaque, regroup, sizes_in_shape, take_on_axes, unknown
from tmpatch_passes.targets.iree.target import iree
from tmpatch_passes.targets.linalg.spellings import substitutes

_TOO_LONG_TO_INLINE = 33
"""IREE writes a constant of up to 256 bytes into the kernel that reads it."""
_SLOW_TO_FOLD = 100_000


@iree.spells(opaque)
def opaque_with_an_operand(number: int) -> Tensor:
    """Within a branch or loop, IREE forgets to schedule a kernel without operands whose users are nested deeper."""
    terms = unknown([-1, number + 1, *[0] * (_TOO_LONG_TO_INLINE - 2)])
    return ops.aten("sum.dim_IntList", terms, [0], False, None, shape=[], dtype=ops.I64)


@iree.spells(ops.with_shape)
def ones_by_slicing(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """A cast of a dynamic dim to 1 spreads to the value's other users, and IREE then drops that axis in only some."""
    axes = [
        axis for axis, (old, new) in enumerate(zip(x.shape, shape)) if new == 1 and not isinstance(old, int)
    ]
    if not axes or x.rank != len(shape):
        raise NotApplicable
    for axis in axes:
        ops.require(ops.equal(x.shape[axis], 1), f"an operand's axis {axis} must have the size 1")
        x = ops.narrow(x, axis, 0, 1)
    return ops.with_shape(x, shape)


@iree.spells(ops.narrow)
def strides_by_gathering(x: Tensor, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    """IREE cannot tile a reduction that reads a strided slice from a run-time start."""
    if step == 1 or isinstance(start, int):
        raise NotApplicable
    return ops.take(x, ops.arange(length) * step + start, axis)


@iree.spells(ops.tanh)
def tanh(x: Tensor) -> Tensor:
    """By default, IREE cannot link a float64 tanh."""
    if x.dtype is not ops.F64 or x.known is not None:
        raise NotApplicable
    return substitutes.tanh(x)


@iree.spells(sizes_in_shape)
def computed_sizes_in_shape(vector: Tensor, shape: Shape) -> Tensor:
    """IREE would store each element by its place, and gets the extent of that store wrong."""
    return (vector + opaque(0)).reshape(shape)


@iree.spells("aten.view")
def weights_by_regrouping(x: Tensor, _sizes: object, *, shape: Shape, dtype: DType) -> Tensor:
    """IREE folds a view of a constant one element at a time, which can take most of the build."""
    if not x.is_constant or not isinstance(x.size, int) or x.size < _SLOW_TO_FOLD or 1 in x.shape + shape:
        raise NotApplicable
    return regroup(x, shape)


@iree.spells("aten.mm")
def product_with_one_element(a: Tensor, b: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    """IREE does not compile a product with a 1 x 1 matrix that was sliced from a gather."""
    if (1, 1) not in (a.shape, b.shape) or a.shape[1] != b.shape[0]:
        raise NotApplicable
    return a.to(dtype) * b.to(dtype)


@iree.spells(take_on_axes)
def one_gather(x: Tensor, vectors: Mapping[int, Tensor]) -> Tensor:
    """IREE stores the result of every gather."""
    if len(vectors) < 2:
        raise NotApplicable
    axes = range(max(vectors) + 1)
    indices = [vectors[axis] if axis in vectors else ops.arange(x.shape[axis]) for axis in axes]
    return ops.gather(
        x, [each.reshape([each.size, *[1] * (axes[-1] - axis)]) for axis, each in zip(axes, indices)]
    )
