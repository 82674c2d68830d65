"""The derivative of each of the builder's primitives. `g` is the gradient of the result `y`.

Kinks and ties are as in PyTorch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tmpatch.errors import Unsupported
from tmpatch.graph import dim, stretching
from tmpatch.graph.builder import (
    broadcasting,
    casting,
    creation,
    elementwise,
    functions,
    indexing,
    joining,
    layout,
    ordering,
    reduction,
)
from tmpatch.graph.builder.creation import full, iota
from tmpatch.graph.builder.elementwise import equal, where
from tmpatch.graph.builder.functions import cos, exp, log, rsqrt, sin
from tmpatch.graph.builder.indexing import narrow, take_along_axis
from tmpatch.graph.builder.ordering import scatter
from tmpatch.graph.builder.reverse import Slab
from tmpatch.graph.builder.tape import derivative
from tmpatch.graph.builder.tensor import Axes, Operand, Tensor
from tmpatch.graph.dim import Dim, Size
from tmpatch.graph.dtype import I64

Gradients = Sequence[Any]

# Up to this many rows, a product with a matrix of 0 and 1 is faster than a scatter.
_MOST_ROWS_BY_PRODUCT = 256


def summed_to(g: Tensor, shape: Sequence[Size]) -> Tensor:
    """Undo a broadcast from `shape`, also where a dynamic size turns out to be 1."""
    added = g.rank - len(shape)
    ones = [axis for axis, size in enumerate(shape, added) if size == 1]
    g = g.sum([*range(added), *ones], keepdims=True)
    g = g.reshape(g.shape[added:])
    for axis, (size, stretched) in enumerate(zip(shape, g.shape)):
        if isinstance(size, Dim) and stretching.may_stretch(size, stretched):
            copies = dim.where(dim.equal(size, 1), stretched, 1)
            g = g.reshape([*g.shape[:axis], size, copies, *g.shape[axis + 1 :]]).sum(axis + 1)
    return g


def chained(g: Tensor, slope: Tensor) -> Tensor:
    """`g * slope`. Where a formula has not taken this side of a `where`, an infinite slope must not make a NaN."""
    return g * where(equal(g, 0) & ~(abs(slope) < math.inf), 0, slope)


def _each(operands: Sequence[Any], *terms: Callable[[], Tensor] | None) -> Gradients:
    """For operands that were broadcast."""

    def summed(term: Callable[[], Tensor], x: Tensor) -> Tensor:
        return summed_to(term(), x.shape)

    return [term and functools.partial(summed, term, x) for x, term in zip(operands, terms, strict=True)]


_SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "exp": lambda x, y: y,
    "expm1": lambda x, y: y + 1,
    "log": lambda x, y: 1 / x,
    "log1p": lambda x, y: 1 / (x + 1),
    "sqrt": lambda x, y: 0.5 / y,
    "rsqrt": lambda x, y: -0.5 * y * y * y,
    "sin": lambda x, y: cos(x),
    "cos": lambda x, y: -sin(x),
    "tan": lambda x, y: y * y + 1,
    "asin": lambda x, y: rsqrt((1 - x) * (1 + x)),
    "acos": lambda x, y: -rsqrt((1 - x) * (1 + x)),
    "atan": lambda x, y: 1 / (x * x + 1),
}


@derivative(elementwise.pointwise)
def _pointwise(g: Tensor, y: Tensor, name: str, operands: list[Tensor], *others: Any) -> Gradients:
    (a, *rest), extra = operands, others[-1]
    match name, rest:
        case "add.Tensor", _:
            terms = _each(operands, lambda: g, lambda: g * extra[0])
        case "sub.Tensor", _:
            terms = _each(operands, lambda: g, lambda: g * -extra[0])
        case "mul.Tensor", [b]:
            terms = _each(operands, lambda: g * b, lambda: g * a)
        case "div.Tensor", [b]:
            terms = _each(
                operands, lambda: g / where(equal(g, 0) & ~(abs(b) > 0), 1, b), lambda: chained(g, -y / b)
            )
        case "remainder.Tensor", [b]:
            terms = _each(operands, lambda: g, lambda: -g * functions.rint((a - y) / b))
        case "addcmul", [b, c]:
            terms = _each(operands, lambda: g, lambda: g * c, lambda: g * b)
        case "add.Scalar", []:
            terms = [g]
        case "mul.Scalar", []:
            terms = [g * extra[0]]
        case "neg", []:
            terms = [-g]
        case "abs", []:
            terms = [where(a > 0, g, where(a < 0, -g, 0))]
        case "sigmoid", []:
            terms = [g * y * (1 - y)]
        case "floor" | "ceil" | "round", []:
            terms = [None]
        case _ if name in _SLOPES:
            terms = [chained(g, _SLOPES[name](a, y))]
        case _:
            raise Unsupported(f"tmpatch has no derivative of aten.{name}")
    return [None, terms]


@derivative(functions.tanh)
def _tanh(g: Tensor, y: Tensor, _x: Tensor) -> Gradients:
    return [g * (1 - y.widen() * y)]


@derivative(functions.erf)
def _erf(g: Tensor, _y: Tensor, x: Tensor) -> Gradients:
    return [g * exp(-x.widen() * x) * (2 / math.sqrt(math.pi))]


@derivative(functions.power)
def _power(g: Tensor, y: Tensor, base: Operand, exponent: Operand) -> Gradients:
    x, n = (each.widen() for each in elementwise.promoted(base, exponent))
    lower = float(n.load().item()) - 1 if n.is_constant and n.size == 1 else n - 1
    return _each(
        [base, exponent],
        lambda: chained(g, where(equal(n, 0), 0, n * x**lower)),
        lambda: chained(g, where(equal(x, 0) & (n >= 0), 0, y * log(x))),
    )


@derivative(elementwise.choose)
def _where(g: Tensor, _y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return _each([condition, a, b], None, lambda: where(condition, g, 0), lambda: where(condition, 0, g))


@derivative(elementwise.extreme)
def _maximum(g: Tensor, y: Tensor, _name: str, a: Operand, b: Operand) -> Gradients:
    def share(own: Operand, other: Operand) -> Tensor:
        return where(equal(y, own), where(equal(y, other), g * 0.5, g), 0)

    return [None, *_each([a, b], lambda: share(a, b), lambda: share(b, a))]


@derivative(elementwise.clamp)
def _clamp(g: Tensor, y: Tensor, x: Operand, low: Operand | None, high: Operand | None) -> Gradients:
    """At a bound, it goes to `x`."""
    is_free = equal(y, x) if low is None else equal(y, x) & (y >= low)  # If the bounds cross, `high` wins.
    is_high = creation.constant(False) if high is None else equal(y, high)
    return _each(
        [x, low, high],
        lambda: where(is_free, g, 0),
        lambda: where(is_free | is_high, 0, g),
        lambda: where(~is_free & is_high, g, 0),
    )


@derivative(casting.cast, layout.with_shape)
def _same(g: Tensor, *_: Any) -> Gradients:
    return [g]


@derivative(layout.reshape)
def _reshape(g: Tensor, _y: Tensor, x: Tensor, _shape: Any) -> Gradients:
    return [g.reshape(x.shape)]


@derivative(layout.transpose)
def _transpose(g: Tensor, _y: Tensor, x: Tensor, permutation: Sequence[int]) -> Gradients:
    order = [x.axis(axis) for axis in permutation]
    return [g.transpose([order.index(axis) for axis in range(x.rank)])]


@derivative(layout.flip)
def _flip(g: Tensor, _y: Tensor, _x: Tensor, axis: int) -> Gradients:
    return [layout.flip(g, axis)]


@derivative(broadcasting.broadcast_to, creation.repeated)
def _broadcast(g: Tensor, _y: Tensor, x: Tensor, _shape: Any) -> Gradients:
    return [summed_to(g, x.shape)]


@derivative(indexing.narrow)
def _narrow(g: Tensor, _y: Tensor, x: Tensor, axis: int, start: Size, length: Size, step: Size) -> Gradients:
    axis = x.axis(axis)
    if step == 1 and dim.bounds(start)[0] >= 0 and dim.at_most(start + length, x.shape[axis]):
        return [Slab(g, axis, start)]
    if isinstance(step, int) and isinstance(length, int):
        spaced = joining.pad(
            layout.expand_dims(g, axis + 1), [(0, step - 1), *[(0, 0)] * (x.rank - axis - 1)]
        )
        spaced = spaced.reshape([*g.shape[:axis], length * step, *g.shape[axis + 1 :]])
        return [Slab(narrow(spaced, axis, 0, (length - 1) * step + 1), axis, start)]
    # An empty slice may start anywhere. So each place looks up its own element, or else a row of zeros.
    offset, rows = creation.arange(x.shape[axis]) - start, joining.pad(g, _after(axis, g.rank, 1))
    place = offset / step
    is_read = (offset >= 0) & (place < length) & equal(place * step, offset)
    return [indexing.take(rows, where(is_read, place, length), axis)]


def _after(axis: int, rank: int, count: Size) -> list[tuple[Size, Size]]:
    return [(0, count), *[(0, 0)] * (rank - axis - 1)]


@derivative(indexing.update_slice)
def _update_slice(g: Tensor, _y: Tensor, _x: Tensor, update: Tensor, axis: int, start: Size) -> Gradients:
    return [
        lambda: indexing.update_slice(g, full(update.shape, 0, g.dtype), axis, start),
        lambda: narrow(g, axis, start, update.shape[axis]),
    ]


@derivative(joining.concat)
def _concat(g: Tensor, _y: Tensor, tensors: Sequence[Tensor], axis: int) -> Gradients:
    lengths = [x.shape[axis] for x in tensors]
    return [[narrow(g, axis, sum(lengths[:i]), length) for i, length in enumerate(lengths)]]


@derivative(joining.pad)
def _pad(g: Tensor, _y: Tensor, x: Tensor, pads: Sequence[Sequence[Size]], value: Any) -> Gradients:
    inside = g
    for axis, (before, _) in enumerate(pads, x.rank - len(pads)):
        inside = narrow(inside, axis, before, x.shape[axis])

    def of_value() -> Tensor:
        is_inside = joining.pad(full(x.shape, 1, g.dtype), pads) > 0  # type: ignore[arg-type]
        return where(is_inside, 0, g).sum().reshape(value.shape)

    return [inside, None, of_value]


@derivative(indexing.take)
def _take(g: Tensor, _y: Tensor, x: Tensor, indices: Tensor, axis: int) -> Gradients:
    axis, count = x.axis(axis), indices.size
    before, size, after = dim.product(x.shape[:axis]), x.shape[axis], dim.product(x.shape[axis + 1 :])
    g, indices = g.reshape([before, count, after]), indices.to(I64).reshape([count, 1])
    if isinstance(size, int) and size <= _MOST_ROWS_BY_PRODUCT:
        is_read = equal(indices, creation.arange(size)).to(g.dtype)
        return [layout.moveaxis(layout.moveaxis(g, 1, 2) @ is_read, 2, 1).reshape(x.shape)]
    places = broadcasting.broadcast_to(indices, g.shape)
    return [scatter(full([before, size, after], 0, g.dtype), places, g, 1, "add").reshape(x.shape)]


@derivative(indexing.take_along_axis)
def _take_along_axis(g: Tensor, _y: Tensor, x: Tensor, indices: Tensor, axis: int) -> Gradients:
    axis = x.axis(axis)
    if indices.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
        return [where(equal(iota(x.shape, axis), indices), g, 0)]
    return [scatter(full(x.shape, 0, g.dtype), indices, g, axis, "add")]


@derivative(ordering.scatter)
def _scatter(
    g: Tensor, y: Tensor, x: Tensor, indices: Tensor, updates: Tensor, axis: int, combine: str
) -> Gradients:
    def read(values: Tensor) -> Tensor:
        return take_along_axis(values, indices, axis)

    def counted(in_x: Tensor, in_updates: Tensor) -> Tensor:
        return scatter(in_x.to(g.dtype), indices, in_updates.to(g.dtype), axis, "add")

    if combine == "add":
        return [g, None, read(g)]
    if combine == "none":  # Of updates with one index, only one is written.
        numbers = broadcasting.broadcast_to(iota(indices.shape, axis), indices.shape)
        written = scatter(full(x.shape, -1, I64), indices, numbers, axis)
        return [where(written < 0, g, 0), None, where(equal(read(written), numbers), read(g), 0)]
    if combine == "mul":
        zeros = counted(equal(x, 0), equal(updates, 0))
        rest = scatter(_not_zero(x), indices, _not_zero(updates), axis, "mul")
        return [g * _others(x, rest, zeros), None, read(g) * _others(updates, read(rest), read(zeros))]
    x_wins, update_wins = equal(x, y), equal(updates, read(y))
    share = g / counted(x_wins, update_wins)
    return [where(x_wins, share, 0), None, where(update_wins, read(share), 0)]


def _not_zero(x: Tensor) -> Tensor:
    return where(equal(x, 0), 1, x)


def _others(x: Tensor, rest: Tensor, zeros: Tensor) -> Tensor:
    """The product of the factors beside `x`. Of all factors, `zeros` are 0, and the others multiply to `rest`."""
    return where(zeros > equal(x, 0).to(zeros.dtype), 0, rest / _not_zero(x))


def _kept(reduced: Tensor, x: Tensor, axes: Axes) -> Tensor:
    """A reduction's result, in a shape that broadcasts to its operand."""
    places = reduction.places_of(x, axes)
    return reduced.reshape([1 if axis in places else size for axis, size in enumerate(x.shape)])


@derivative(reduction.total)
def _sum(g: Tensor, _y: Tensor, x: Tensor, axes: Axes, _keepdims: bool) -> Gradients:
    return [broadcasting.broadcast_to(_kept(g, x, axes), x.shape)]


@derivative(reduction.mean_at_once)
def _mean(g: Tensor, y: Tensor, x: Tensor, axes: Axes, keepdims: bool) -> Gradients:
    count = dim.product(x.shape[axis] for axis in reduction.places_of(x, axes))
    return _sum(g.widen() / count, y, x, axes, keepdims)


@derivative(reduction.prod)
def _prod(g: Tensor, _y: Tensor, x: Tensor, axes: Axes, _keepdims: bool) -> Gradients:
    x = x.widen()
    zeros = equal(x, 0).to(x.dtype).sum(axes, keepdims=True)
    return [_kept(g, x, axes) * _others(x, reduction.prod(_not_zero(x), axes, keepdims=True), zeros)]


@derivative(reduction.extreme)
def _max(g: Tensor, y: Tensor, x: Tensor, axes: Axes, *_: Any) -> Gradients:
    """Ties share it evenly."""
    wins = equal(x, _kept(y, x, axes))
    return [where(wins, _kept(g, x, axes) / wins.to(g.dtype.accumulator).sum(axes, keepdims=True), 0)]


def _sums_from_the_end(x: Tensor, axis: int) -> Tensor:
    return layout.flip(reduction.cumsum(layout.flip(x, axis), axis), axis)


@derivative(reduction.cumsum)
def _cumsum(g: Tensor, _y: Tensor, _x: Tensor, axis: int) -> Gradients:
    return [_sums_from_the_end(g, axis)]


@derivative(reduction.cumprod)
def _cumprod(g: Tensor, y: Tensor, x: Tensor, axis: int) -> Gradients:
    """After the first zero, nothing counts."""
    x = x.widen()
    is_first_zero = equal(x, 0) & equal(reduction.cumsum(equal(x, 0).to(x.dtype), axis), 1)
    without_it = reduction.cumprod(where(is_first_zero, 1, x), axis)
    at_others = _sums_from_the_end(g * y.widen(), axis) / _not_zero(x)
    return [where(is_first_zero, _sums_from_the_end(g * without_it, axis), at_others)]


@derivative(reduction.softmax)
def softmax_gradient(g: Tensor, y: Tensor, _x: Any, axis: int) -> Gradients:
    """A row that is all masked gives NaN. Where the model replaces that, as attention does, its gradient is 0."""
    g, y = g.widen(), where(equal(g, 0) & elementwise.isnan(y), 0, y.widen())
    return [y * (g - (g * y).sum(axis, keepdims=True))]


@derivative(reduction.matrix_product)
def _matmul(g: Tensor, _y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    def of_b() -> Tensor:
        if any(size != 1 for size in b.shape[:-2]):
            return summed_to(_transposed(a) @ g, (*b.shape[:-2], a.shape[-1], g.shape[-1]))
        rows = dim.product(a.shape[:-1])
        product = _transposed(a.reshape([rows, a.shape[-1]])) @ g.reshape([rows, g.shape[-1]])
        return product.reshape([*b.shape[:-2], *product.shape])

    return [lambda: summed_to(g @ _transposed(b), (*a.shape[:-2], g.shape[-2], b.shape[-2])), of_b]


def _transposed(x: Tensor) -> Tensor:
    return layout.moveaxis(x, -1, -2)
