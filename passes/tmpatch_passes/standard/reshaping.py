"""Ops that change a tensor's shape or the order of its axes, and those that read its shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from tmpatch import Declared, InvalidModel, RuleSet, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib.axes import axis_flags, have_known_signs, is_a_size, pinning_advice, without_flagged

rules = RuleSet(
    "decompose-onnx-reshaping", "Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Expand, Shape and their kin"
)

# The versions that only added element types.
_LATER = (21, 23, 24, 25)
_WIDE = 64


def _sizes(shape: Tensor, declared: Declared) -> list[Size]:
    """The elements of a shape operand, whose length may be known only from the declared result."""
    if not isinstance(shape.size, int) and declared.rank is not None:
        return ops.with_shape(shape, [declared.rank]).ints()
    return shape.ints()


@rules.rule("Identity", (1, 13, 14, 16, 19, *_LATER))
def identity(x: Any) -> Any:
    return x


@rules.rule("Shape", (1, 13, 15, 19, *_LATER))
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return ops.constant(list(x.shape[start:end]), ops.I64)


@rules.rule("Size", (1, 13, 19, *_LATER))
def size(x: Tensor) -> Tensor:
    return ops.constant(x.size, ops.I64)


@rules.rule("Reshape", (5, 13, 14, 19, *_LATER))
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0, outputs: Sequence[Declared]) -> Tensor:
    return _reshaped(x, _sizes(shape, outputs[0]), allowzero)


def _reshaped(x: Tensor, asked: list[Size], allowzero: int) -> Tensor:
    sizes = list(asked)
    if not allowzero:
        if 0 in sizes[x.rank :]:
            raise InvalidModel(f"a 0 in {sizes} copies an axis that {x} does not have")
        sizes[: x.rank] = [_copied_if_zero(new, old, x) for new, old in zip(sizes, x.shape)]
    elif sizes.count(-1) == 1 and all(n == -1 or (n < 0) is False for n in sizes):
        sizes[sizes.index(-1)] = _rest_beside_zeros(x, [n for n in sizes if n != -1])
    is_chosen = sizes != asked and x.size != ops.product(sizes)
    if is_chosen and not _is_wide(x) and all((n < 0) is False for n in sizes):
        x = x.reshape(
            [x.size]
        )  # Beside a size of 0, the other axes need not hold as many elements as before.
    if have_known_signs(sizes) or -1 in sizes:
        return x.reshape(sizes)
    rest = x.size // ops.product(ops.where(n < 0, 1, n) for n in sizes)
    return x.reshape([ops.where(n < 0, rest, n) for n in sizes])


def _is_wide(x: Tensor) -> bool:
    """A choice of size hides from all that follows which sizes are equal.

    For the sake of a tensor with no elements, that would slow a whole network. So wide ones get a guard instead.
    """
    return math.prod(size for size in x.shape if isinstance(size, int)) >= _WIDE


def _rest_beside_zeros(x: Tensor, others: list[Size]) -> Size:
    """The spec forbids a -1 beside a 0. onnxruntime leaves out the zeros on both sides."""
    given = ops.product(others)
    rest = x.size // given
    if isinstance(given, int) or isinstance(rest, int):
        return -1
    if _is_wide(x):
        ops.require((given > 0) | (rest > 0), "a -1 is ambiguous beside a size of 0")
        return -1
    whole, part = (ops.product(ops.maximum(n, 1) for n in each) for each in (x.shape, others))
    return ops.where(given > 0, rest, whole // part)


def _copied_if_zero(new: Size, old: Size, x: Tensor) -> Size:
    if ops.is_zero_with(old, new):
        return new
    if _is_wide(x) and is_a_size(new) and ops.is_zero_with(x.size, new):  # As in [batch * length, -1].
        ops.require(
            (new > 0) | (old < 1), "a size of 0 would copy another axis of an empty tensor; set allowzero"
        )
        return new
    return ops.where(ops.equal(new, 0), old, new)


@rules.rule("Reshape", 1)
def reshape_by_attribute(x: Tensor, *, shape: list[int] | None) -> Tensor:
    return ops.onnx("Reshape", x, ops.constant(shape or []))


@rules.rule("Flatten", (1, 9, 11, 13, *_LATER))
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([ops.product(x.shape[:axis]), ops.product(x.shape[axis:])])


@rules.rule("Squeeze", (13, *_LATER))
def squeeze(x: Tensor, axes: Tensor | None = None, *, outputs: Sequence[Declared]) -> Tensor:
    if axes is None or axes.size == 0:
        return _squeeze_all(x, outputs[0])
    if axes.is_constant:
        return ops.squeeze(x, axes.numpy().reshape(-1).tolist())
    rank = x.rank - axes.size if isinstance(axes.size, int) else _declared_rank(outputs[0])
    return x.reshape(without_flagged(x.shape, axis_flags(axes, x.rank), rank))


def _squeeze_all(x: Tensor, declared: Declared) -> Any:
    """Which dynamic dims are 1 decides the rank. Where none is declared, at most one may be."""
    sizes = [size for size in x.shape if size != 1]
    flags = [ops.equal(size, 1) for size in sizes]

    def of_rank(rank: int) -> list[Tensor]:
        ops.require(ops.equal(len(sizes) - sum(flags), rank), f"Squeeze without axes must give rank {rank}")
        return [x.reshape(sizes if rank == len(sizes) else without_flagged(sizes, flags, rank))]

    fewest = sum(isinstance(size, int) for size in sizes)
    if declared.rank is not None and fewest <= declared.rank <= len(sizes):
        return of_rank(declared.rank)[0]
    cause = f"Squeeze without axes drops a dynamic dim of {x} that is 1; {pinning_advice(sizes)}"
    whole, fewer = (functools.partial(of_rank, len(sizes) - dropped) for dropped in (0, 1))
    return ops.either(ops.equal(sum(flags), 0), whole, fewer, cause, usual=True)[0]


def _declared_rank(declared: Declared) -> int:
    if declared.rank is None:
        raise Unsupported("the number of axes is known only at run time, and so is the rank of the result")
    return declared.rank


@rules.rule("Squeeze", (1, 11))
def squeeze_by_attribute(x: Tensor, *, axes: list[int] | None, outputs: Sequence[Declared]) -> Tensor:
    return ops.squeeze(x, axes) if axes else _squeeze_all(x, outputs[0])


@rules.rule("Unsqueeze", (13, *_LATER))
def unsqueeze(x: Tensor, axes: Tensor, *, outputs: Sequence[Declared]) -> Tensor:
    if axes.is_constant:
        return ops.expand_dims(x, axes.numpy().reshape(-1).tolist())
    rank = x.rank + axes.size if isinstance(axes.size, int) else _declared_rank(outputs[0])
    flags = axis_flags(axes, rank)
    sources = [axis - sum(flags[:axis]) for axis in range(rank)]
    sizes = [sum(size * ops.equal(source, i) for i, size in enumerate(x.shape)) for source in sources]
    return x.reshape([ops.where(flag, 1, size) for flag, size in zip(flags, sizes)])


@rules.rule("Unsqueeze", (1, 11))
def unsqueeze_by_attribute(x: Tensor, *, axes: list[int]) -> Tensor:
    return ops.expand_dims(x, axes)


@rules.rule("Transpose", (1, 13, *_LATER))
def transpose(x: Tensor, *, perm: list[int] | None) -> Tensor:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@rules.rule("Expand", (8, 13))
def expand(x: Tensor, shape: Tensor, *, outputs: Sequence[Declared]) -> Tensor:
    if not isinstance(shape.size, int) and outputs[0].rank in (None, x.rank):
        # The result has the rank of `x` unless the shape is longer.
        ops.require(
            shape.size <= x.rank,
            "its shape is longer than its input's, so the result's rank must be declared",
        )
        shape = ops.with_shape(ops.pad(shape, [(x.rank - shape.size, 0)], 1), [x.rank])
    sizes = _sizes(shape, outputs[0])
    result = ops.broadcast_shapes(x.shape, sizes)
    for size, whole in zip(reversed(sizes), reversed(result)):
        if ops.broadcasts_at_run_time([size], [whole]):
            ops.require(ops.equal(size, whole) | ops.equal(size, 1), "the shapes do not broadcast")
    return ops.broadcast_to(x, result)


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    if x.rank != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise InvalidModel(
            f"it needs a rank-4 input, a positive blocksize and mode DCR or CRD, not {x} and {mode!r}"
        )


@rules.rule("DepthToSpace", (1, 11, 13, 28))
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        blocks = x.reshape([n, b, b, c // b**2, h, w]).transpose([0, 3, 4, 1, 5, 2])
    else:
        blocks = x.reshape([n, c // b**2, b, b, h, w]).transpose([0, 1, 4, 2, 5, 3])
    return blocks.reshape([n, c // b**2, h * b, w * b])


@rules.rule("SpaceToDepth", (1, 13, 28))
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    (n, c, h, w), b = x.shape, blocksize
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return x.reshape([n, c, h // b, b, w // b, b]).transpose(order).reshape([n, c * b * b, h // b, w // b])
