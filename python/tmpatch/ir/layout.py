"""Ops that rearrange elements: reshaping, broadcasting, joining and padding."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tmpatch.errors import InvalidModel
from tmpatch.ir import aten, creation, dim, indexing, trace
from tmpatch.ir.dim import Dim, Shape, Size
from tmpatch.ir.dtype import I64
from tmpatch.ir.tensor import FOLD_LIMIT, Operand, Tensor, type_text
from tmpatch.ir.trace import Value


def with_shape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """State that `x` has this shape in any valid model, which saves broadcasting at run time."""
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if x.rank != len(shape) or any(isinstance(a - b, int) and a != b for a, b in zip(x.shape, shape)):
        raise InvalidModel(f"an operand is {x}, but must have the shape {list(shape)}")
    if 0 in shape:
        return creation.full(shape, 0, x.dtype)
    sizes = [old if isinstance(old, int) else new for old, new in zip(x.shape, shape)]
    x = Tensor(tuple(sizes), x.dtype, cast_value(x.value, type_text(sizes, x.dtype)))
    for axis, size in enumerate(shape):
        if sizes[axis] != size:
            # Stock would see through a cast that drops a static size, and crash where it cannot follow that up.
            sizes[axis] = size
            x = aten.aten("slice.Tensor", x, axis, 0, size, 1, shape=tuple(sizes), dtype=x.dtype)
    return x


def cast_value(value: Value, type: str) -> Value:
    """The value under a type that says more, or less, about its shape."""
    return value if value.type == type else trace.record("torch.tensor_static_info_cast", [value], [type])[0]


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
    if 0 in shape or 0 in x.shape:
        return creation.full(shape, 0, x.dtype)
    folded = creation.fold(np.asarray, [x], shape, x.dtype)
    if folded is not None:
        return folded
    if x.is_static and Dim not in map(type, shape) and x.rank and shape:
        return aten.aten("view", x, list(shape), shape=shape, dtype=x.dtype)
    return _regroup(x, shape)


def _regroup(x: Tensor, shape: Shape) -> Tensor:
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


def flip(x: Tensor, axis: int) -> Tensor:
    folded = creation.fold(lambda array: np.flip(array, axis), [x], x.shape, x.dtype)
    return aten.aten("flip", x, [x.axis(axis)], shape=x.shape, dtype=x.dtype) if folded is None else folded


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    if shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    try:
        return tuple([functools.reduce(dim.broadcast, column) for column in columns][::-1])
    except InvalidModel:
        raise InvalidModel(
            f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast"
        ) from None


def broadcasts_at_run_time(shape: Sequence[Size], target: Sequence[Size]) -> bool:
    """Whether a dynamic size may turn out to be 1 and have to stretch, which stock never does."""
    return any(isinstance(a, Dim) and dim.may_stretch(a, b) for a, b in zip(shape[::-1], target[::-1]))


def stretch(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcast the dynamic axes of `x`, so that each of its sizes is the one in `shape`, or a static 1."""
    if x.shape == shape or not x.rank:
        return x
    target = shape[len(shape) - x.rank :]
    sources = {}
    for axis, (size, wanted) in enumerate(zip(x.shape, target)):
        if isinstance(size, Dim) and dim.may_stretch(size, wanted):
            aten.require(dim.equal(size, wanted) | dim.equal(size, 1), "the shapes do not broadcast")
            step = creation.constant(1 - dim.equal(size, 1))
            # Without its element, so that short indices are not spelt out one by one.
            sources[axis] = creation.arange(wanted) * Tensor((), I64, step.value)
    x = indexing.take_on_axes(x, sources)
    return with_shape(x, [1 if size == 1 else wanted for size, wanted in zip(x.shape, target)])


def broadcast_to(x: Tensor, shape: Sequence[Size]) -> Tensor:
    shape = tuple(shape)
    if x.rank > len(shape):
        raise InvalidModel(f"{x} does not broadcast to {list(shape)}")
    x = stretch(x, shape)
    if x.shape == shape:
        return x
    folded = creation.fold(lambda array: np.broadcast_to(array, shape), [x], shape, x.dtype)  # type: ignore[arg-type]
    if folded is not None:
        return folded
    x = creation.unfoldable(x) if x.size == 1 else x
    x = x.reshape((1,) * (len(shape) - x.rank) + x.shape)
    if x.shape == shape:
        return x
    sizes = [-1 if isinstance(size, Dim) else wanted for size, wanted in zip(x.shape, shape)]
    return aten.aten("broadcast_to", x, sizes, shape=shape, dtype=x.dtype)


def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    first = tensors[0]
    axis = first.axis(axis)
    if any(x.rank != first.rank or x.dtype is not first.dtype for x in tensors):
        raise InvalidModel(f"{', '.join(map(str, tensors))} cannot be joined: their ranks or types differ")
    columns = zip(*(x.shape for x in tensors))
    shape = [next((size for size in column if isinstance(size, int)), column[0]) for column in columns]
    parts = [with_shape(x, [*shape[:axis], x.shape[axis], *shape[axis + 1 :]]) for x in tensors]
    parts = [x for x in parts if x.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape[axis] = sum(x.shape[axis] for x in parts)
    folded = creation.fold(lambda *arrays: np.concatenate(arrays, axis), parts, shape, first.dtype)
    if folded is not None:
        return folded
    joined = aten.aten("cat", parts, axis, shape=shape, dtype=first.dtype)
    if not _may_be_sizes(joined) or all(x.known is None for x in parts):
        return joined
    elements = [n for x in parts for n in (indexing.read_ints(x) if x.known is None else x.known.tolist())]
    return Tensor(joined.shape, I64, joined.value, np.array(elements, object))


def _may_be_sizes(x: Tensor) -> bool:
    return x.dtype is I64 and x.rank == 1 and isinstance(x.size, int) and x.size <= FOLD_LIMIT


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([expand_dims(x, axis) for x in tensors], axis)


def pad(x: Tensor, pads: Sequence[tuple[Size, Size]], value: Operand = 0) -> Tensor:
    """Add (before, after) elements, never fewer than 0, to each of the last `len(pads)` axes."""
    pads = [(0, 0)] * (x.rank - len(pads)) + list(pads)
    shape = [before + size + after for size, (before, after) in zip(x.shape, pads)]
    if tuple(shape) == x.shape:
        return x
    if 0 in x.shape:
        return creation.full(shape, value, x.dtype)
    flat = [amount for pair in reversed(pads) for amount in pair]
    if x.dtype.is_float and isinstance(value, int | float) and x.known is None and Dim not in map(type, flat):
        return aten.aten("constant_pad_nd", x, flat, float(value), shape=shape, dtype=x.dtype)
    for axis, amounts in enumerate(pads):
        before, after = (
            creation.full([*x.shape[:axis], n, *x.shape[axis + 1 :]], value, x.dtype) for n in amounts
        )
        x = concat([before, x, after], axis)
    return x
