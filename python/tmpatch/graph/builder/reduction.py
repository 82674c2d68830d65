"""Ops that combine many elements into one. Sums of small floats are accumulated in float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tmpatch.errors import InvalidModel
from tmpatch.graph import dim
from tmpatch.graph.builder import aten, broadcasting, creation, elementwise, layout
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import Axes, Tensor
from tmpatch.graph.dim import Shape
from tmpatch.graph.dtype import I32, I64, DType
from tmpatch.graph.spelling import spellable


def _accumulator(dtype: DType) -> DType:
    """Integers wrap to the same low bits in a wider signed type, which stock lowers right."""
    return dtype.accumulator if dtype.is_float else I64 if dtype.bits == 64 else I32


def places_of(x: Tensor, axes: Axes) -> list[int]:
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return sorted({x.axis(axis) for axis in listed})


def _without(shape: Shape, axes: list[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _reduce(
    x: Tensor,
    axes: Axes,
    keepdims: bool,
    identity: float,
    concrete: Callable[..., Any],
    reduce_run: Callable[[Tensor, list[int]], Tensor],
) -> Tensor:
    """Reduce one run of adjacent axes at a time, innermost first: short sums round less than one long one."""
    places = places_of(x, axes)
    shape = tuple(1 if axis in places else size for axis, size in enumerate(x.shape))
    shape = shape if keepdims else _without(x.shape, places)
    if 0 in x.shape:
        return creation.full(shape, identity, x.dtype)
    folded = creation.fold(lambda array: concrete(array, tuple(places)), [x], shape, x.dtype)
    if folded is not None:
        return folded
    pending = [axis for axis in places if x.shape[axis] != 1]
    while pending:
        run = [pending.pop()]
        while pending and pending[-1] == run[0] - 1:
            run.insert(0, pending.pop())
        x = reduce_run(x, run)
    return x.reshape(shape)


@differentiable
def total(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    def reduce_run(x: Tensor, run: list[int]) -> Tensor:
        return aten.aten("sum.dim_IntList", x, run, False, None, shape=_without(x.shape, run), dtype=x.dtype)

    return _reduce(x.to(_accumulator(x.dtype)), axes, keepdims, 0, np.add.reduce, reduce_run).to(x.dtype)


@differentiable
def prod(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    def reduce_run(x: Tensor, run: list[int]) -> Tensor:
        for axis in reversed(run):
            x = aten.aten(
                "prod.dim_int", x, axis, False, None, shape=_without(x.shape, [axis]), dtype=x.dtype
            )
        return x

    return _reduce(x.to(_accumulator(x.dtype)), axes, keepdims, 1, np.multiply.reduce, reduce_run).to(x.dtype)


def mean(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    count = dim.product(x.shape[axis] for axis in places_of(x, axes))
    return (total(x.widen(), axes, keepdims) / count).to(x.dtype)


@differentiable
def mean_at_once(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    """`mean` as one `aten.mean.dim`. That is one running sum, which rounds more if it is long."""
    places = places_of(x, axes)
    if 0 in x.shape or not places or x.known is not None:
        return mean(x, places, keepdims)
    kept = [1 if axis in places else size for axis, size in enumerate(x.shape)]
    shape, wide = kept if keepdims else _without(x.shape, places), x.widen()
    return aten.aten("mean.dim", wide, places, keepdims, None, shape=shape, dtype=wide.dtype).to(x.dtype)


def best(x: Tensor, axis: int, name: str) -> list[Tensor]:
    shape = _without(x.shape, [axis])
    return aten.aten_results(f"{name}.dim", x, axis, False, types=[(shape, x.dtype), (shape, I64)])


@differentiable
def extreme(x: Tensor, axes: Axes, keepdims: bool, name: Literal["max", "min"]) -> Tensor:
    """NaN wins. Over no elements, the result is the type's lowest or highest value."""

    def concrete(array: np.ndarray, places: tuple[int, ...]) -> Any:
        return None if array.dtype == object else getattr(array, name)(places)

    def reduce_run(x: Tensor, run: list[int]) -> Tensor:
        merged = dim.product(x.shape[axis] for axis in run)
        return best(x.reshape([*x.shape[: run[0]], merged, *x.shape[run[-1] + 1 :]]), run[0], name)[0]

    keys = elementwise.ordered(x.widen())
    identity = keys.dtype.lowest if name == "max" else keys.dtype.highest
    result = _reduce(keys, axes, keepdims, identity, concrete, reduce_run)
    if keys.dtype.bits > x.dtype.bits and not x.dtype.is_float:
        result = elementwise.clip(result, x.dtype.lowest, x.dtype.highest)
    return elementwise.unordered(result, x.dtype)


@spellable
def index_of_best(keys: Tensor, axis: int, name: str) -> Tensor:
    return best(keys, axis, name)[1]


@differentiable
def _arg_extreme(x: Tensor, axis: int, keepdims: bool, name: str) -> Tensor:
    axis = x.axis(axis)
    if 0 in x.shape or x.shape[axis] == 1:
        index = creation.full(_without(x.shape, [axis]), 0, I64)
    else:
        index = index_of_best(elementwise.ordered(x.widen()), axis, name)
    return layout.expand_dims(index, axis) if keepdims else index


def argmax(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The index of the first largest element."""
    return _arg_extreme(x, axis, keepdims, "max")


def argmin(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element."""
    return _arg_extreme(x, axis, keepdims, "min")


@differentiable
def cumsum(x: Tensor, axis: int) -> Tensor:
    wide = x.to(_accumulator(x.dtype))
    return aten.aten("cumsum", wide, x.axis(axis), None, shape=x.shape, dtype=wide.dtype).to(x.dtype)


@differentiable
def cumprod(x: Tensor, axis: int) -> Tensor:
    wide = x.to(_accumulator(x.dtype))
    return aten.aten("cumprod", wide, x.axis(axis), None, shape=x.shape, dtype=wide.dtype).to(x.dtype)


@differentiable
def softmax(x: Tensor, axis: int) -> Tensor:
    if 0 in x.shape:
        return x
    wide = x.widen()
    return aten.aten("softmax.int", wide, x.axis(axis), None, shape=x.shape, dtype=wide.dtype).to(x.dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As `numpy.matmul`, in one `aten.mm` or `aten.bmm`."""
    if not a.rank or not b.rank:
        raise InvalidModel(f"{a} and {b} cannot be multiplied as matrices")
    if a.rank == 1 or b.rank == 1:
        return (
            layout.squeeze(a[None] @ b, -2 if b.rank > 1 else -1) if a.rank == 1 else (a @ b[:, None])[..., 0]
        )
    return matrix_product(*elementwise.promoted(a, b))


@differentiable
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    dtype, wide = a.dtype, _accumulator(a.dtype)
    (*a_batch, rows, a_depth), (*b_batch, depth, columns) = a.shape, b.shape
    if isinstance(a_depth - depth, int) and a_depth != depth:
        raise InvalidModel(f"{a} and {b} cannot be multiplied as matrices")
    depth = a_depth if isinstance(a_depth, int) else depth
    batch = broadcasting.broadcast_shapes(a_batch, b_batch)
    shape = (*batch, rows, columns)
    if depth == 0 or 0 in shape:
        return creation.full(shape, 0, dtype)
    a = layout.with_shape(a, (*a_batch, rows, depth)).to(wide)
    b = layout.with_shape(b, (*b_batch, depth, columns)).to(wide)
    count = dim.product(batch)
    if all(size == 1 for size in b_batch):
        a, b = a.reshape([count * rows, depth]), b.reshape([depth, columns])
        result = aten.aten("mm", a, b, shape=[count * rows, columns], dtype=wide)
    else:
        a, b = (
            broadcasting.broadcast_to(x, batch + x.shape[-2:]).reshape([count, *x.shape[-2:]]) for x in (a, b)
        )
        result = aten.aten("bmm", a, b, shape=[count, rows, columns], dtype=wide)
    return result.reshape(shape).to(dtype)
