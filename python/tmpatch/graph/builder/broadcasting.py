"""Broadcasting, also of dynamic sizes that turn out to be 1."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from tmpatch.errors import InvalidModel
from tmpatch.graph import dim, stretching
from tmpatch.graph.builder import aten, creation, indexing
from tmpatch.graph.builder.layout import with_shape
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.dim import Dim, Shape, Size
from tmpatch.graph.dtype import I64
from tmpatch.graph.spelling import spellable


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    if shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    try:
        return tuple([functools.reduce(stretching.broadcast, column) for column in columns][::-1])
    except InvalidModel:
        raise InvalidModel(
            f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast"
        ) from None


def broadcasts_at_run_time(shape: Sequence[Size], target: Sequence[Size]) -> bool:
    """Whether a dynamic size may turn out to be 1 and have to stretch, which stock never does."""
    return any(isinstance(a, Dim) and stretching.may_stretch(a, b) for a, b in zip(shape[::-1], target[::-1]))


@spellable
def stretch(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Broadcast the dynamic axes of `x`, so that each of its sizes is the one in `shape`, or a static 1."""
    if x.shape == shape or not x.rank:
        return x
    target = shape[len(shape) - x.rank :]
    sources = {}
    for axis, (size, wanted) in enumerate(zip(x.shape, target)):
        if isinstance(size, Dim) and stretching.may_stretch(size, wanted):
            aten.require(dim.equal(size, wanted) | dim.equal(size, 1), "the shapes do not broadcast")
            step = creation.constant(1 - dim.equal(size, 1))
            # Without its element, so that short indices are not spelt out one by one.
            sources[axis] = creation.arange(wanted) * Tensor((), I64, step.value)
    x = indexing.take_on_axes(x, sources)
    return with_shape(x, [1 if size == 1 else wanted for size, wanted in zip(x.shape, target)])


@differentiable
def broadcast_to(x: Tensor, shape: Sequence[Size]) -> Tensor:
    shape = tuple(shape)
    if x.rank > len(shape):
        raise InvalidModel(f"{x} does not broadcast to {list(shape)}")
    return creation.repeated(stretch(x, shape), shape)
