"""Ops that rearrange the elements of one tensor: reshaping, transposing and flipping."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tmpatch.errors import InvalidModel
from tmpatch.graph import dim, trace
from tmpatch.graph.builder import aten, creation
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import Tensor, type_text
from tmpatch.graph.dim import Dim, Shape, Size
from tmpatch.graph.spelling import spellable
from tmpatch.graph.trace import Value


@differentiable
@spellable
def with_shape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """State that `x` has this shape in any valid run, which is checked, and saves broadcasting at run time."""
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if x.rank != len(shape) or any(isinstance(a - b, int) and a != b for a, b in zip(x.shape, shape)):
        raise InvalidModel(f"an operand is {x}, but must have the shape {list(shape)}")
    for axis, (old, new) in enumerate(zip(x.shape, shape)):
        if old != new:
            message = (
                f"an operand's axis {axis} has the size {dim.spell(old)}, but must have {dim.spell(new)}"
            )
            _require_equal(
                old,
                new,
                message if "?" not in message else f"the size of an operand's axis {axis} does not fit",
            )
    if 0 in shape:
        return creation.full(shape, 0, x.dtype)
    sizes = [old if isinstance(old, int) else new for old, new in zip(x.shape, shape)]
    if type_text(sizes, x.dtype) == x.value.type:
        x = Tensor(tuple(sizes), x.dtype, x.value)
    else:
        x = aten.aten("tensor_static_info_cast", x, shape=sizes, dtype=x.dtype)
    for axis, size in enumerate(shape):
        if sizes[axis] != size:
            # Stock would see through a cast that drops a static size, and crash where it cannot follow that up.
            sizes[axis] = size
            x = aten.aten("slice.Tensor", x, axis, 0, size, 1, shape=tuple(sizes), dtype=x.dtype)
    return x


def _require_equal(a: Size, b: Size, message: str) -> None:
    """Sizes that can never be equal are left alone: they may be in a branch that never runs."""
    if isinstance(same := dim.equal(a, b), Dim):
        aten.require(same, message)


def cast_value(value: Value, type: str) -> Value:
    """The value under a type that says more, or less, about its shape."""
    return value if value.type == type else trace.record("torch.tensor_static_info_cast", [value], [type])[0]


@differentiable
def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    shape = tuple([size if isinstance(size, Dim) else int(size) for size in shape])
    if shape.count(-1) == 1:
        rest = dim.product(size for size in shape if size != -1)
        if rest == 0:
            raise InvalidModel(f"the -1 in {list(shape)} is ambiguous, since the other sizes multiply to 0")
        shape = tuple([x.size // rest if size == -1 else size for size in shape])
    if shape == x.shape:
        return x
    surplus = x.size - dim.product(shape)
    if (isinstance(surplus, int) and surplus) or any(dim.bounds(size)[1] < 0 for size in shape):
        raise InvalidModel(f"{x} cannot be reshaped to {list(shape)}")
    _require_equal(x.size, dim.product(shape), "the new shape does not hold as many elements as the tensor")
    if 0 in shape or 0 in x.shape:
        return creation.full(shape, 0, x.dtype)
    folded = creation.fold(np.asarray, [x], shape, x.dtype)
    if folded is not None:
        return folded
    if x.is_static and Dim not in map(type, shape) and x.rank and shape:
        return aten.aten("view", x, list(shape), shape=shape, dtype=x.dtype)
    return regroup(x, shape)


@spellable
def regroup(x: Tensor, shape: Shape) -> Tensor:
    """Stock guesses which axes of a dynamic `aten.view` belong together, so say which do."""
    old, new = ([size for size in sizes if size != 1] for sizes in (x.shape, shape))
    if not old or not new:
        old, new = (old or [1], new or [1]) if old or new else (old, new)
    for axis in reversed(range(x.rank)):
        if x.shape[axis] == 1:
            x = aten.aten("squeeze.dim", x, axis, shape=x.shape[:axis] + x.shape[axis + 1 :], dtype=x.dtype)
    if old == [1]:
        x = _insert_axis(x, 0)
    axis = 0
    for source, target in _groups(old, new):
        before, after = x.shape[:axis], x.shape[axis + len(source) :]
        if len(source) > 1:
            merged = (*before, dim.product(source), *after)
            x = aten.aten("prims.collapse", x, axis, axis + len(source) - 1, shape=merged, dtype=x.dtype)
        x = _split_axis(x, axis, target)
        axis += len(target)
    if new == [1]:
        x = aten.aten("squeeze.dim", x, 0, shape=[], dtype=x.dtype)
    for axis, size in enumerate(shape):
        if size == 1:
            x = _insert_axis(x, axis)
    return x


def _insert_axis(x: Tensor, axis: int) -> Tensor:
    return aten.aten("unsqueeze", x, axis, shape=(*x.shape[:axis], 1, *x.shape[axis:]), dtype=x.dtype)


def _split_axis(x: Tensor, axis: int, sizes: list[Size]) -> Tensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    x = with_shape(x, (*before, dim.product(sizes), *after))
    if len(sizes) == 1:
        return x
    if Dim in map(type, sizes):
        return aten.aten("unflatten.int", x, axis, sizes, shape=(*before, *sizes, *after), dtype=x.dtype)
    # With constant sizes, unflatten may be decomposed into a view again.
    shape = (*before, sizes[0], dim.product(sizes[1:]), *after)
    x = aten.aten("prims.split_dim", x, axis, sizes[0], shape=shape, dtype=x.dtype)
    return _split_axis(x, axis + 1, sizes[1:])


def _groups(old: list[Size], new: list[Size]) -> Iterator[tuple[list[Size], list[Size]]]:
    """The shortest runs of axes that provably hold equally many elements, from both ends."""
    if not old:
        return
    for i, j in itertools.product(range(1, len(old)), range(1, len(new))):
        if dim.product(old[:i]) == dim.product(new[:j]) or dim.product(old[i:]) == dim.product(new[j:]):
            yield from _groups(old[:i], new[:j])
            yield from _groups(old[i:], new[j:])
            return
    yield old, new


def expand_dims(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """Insert axes of size 1, at these places in the result."""
    axes = [axes] if isinstance(axes, int) else axes
    rank = x.rank + len(axes)
    places = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(places) != len(axes):
        raise InvalidModel(f"the axes {list(axes)} repeat, or are out of range for a result of rank {rank}")
    sizes = iter(x.shape)
    return x.reshape([1 if axis in places else next(sizes) for axis in range(rank)])


def squeeze(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """Remove these axes, each of which must have size 1."""
    places = {x.axis(axis) for axis in ([axes] if isinstance(axes, int) else axes)}
    x = with_shape(x, [1 if axis in places else size for axis, size in enumerate(x.shape)])
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in places])


@differentiable
def transpose(x: Tensor, permutation: Sequence[int]) -> Tensor:
    order = [x.axis(axis) for axis in permutation]
    if sorted(order) != list(range(x.rank)):
        raise InvalidModel(f"{list(permutation)} is no permutation of the axes of {x}")
    if order == sorted(order):
        return x
    shape = [x.shape[axis] for axis in order]
    folded = creation.fold(lambda array: array.transpose(order), [x], shape, x.dtype)
    return aten.aten("permute", x, order, shape=shape, dtype=x.dtype) if folded is None else folded


def moveaxis(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), x.axis(source))
    return x.transpose(order)


@differentiable
def flip(x: Tensor, axis: int) -> Tensor:
    folded = creation.fold(lambda array: np.flip(array, axis), [x], x.shape, x.dtype)
    return aten.aten("flip", x, [x.axis(axis)], shape=x.shape, dtype=x.dtype) if folded is None else folded
