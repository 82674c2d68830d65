"""Ops that cut, join and repeat tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, Dim, InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib.axes import for_axis

rules = RuleSet("decompose-onnx-slicing", "Slice, Split, Concat, Tile and Trilu")

# Beyond any size, yet far from overflowing: exporters write the extreme integers for "to the end".
_FAR = 2**50


def _near(n: Size) -> Size:
    """A formula of sizes alone is near already, and clipping it would hide what it equals."""
    return n if isinstance(n, Dim) and n.is_of_sizes else ops.clip(n, -_FAR, _FAR)


@rules.rule("Slice", (10, 11, 13), name="slice")
def slice_(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    count = next(
        (each.size for each in (starts, ends, axes, steps) if each is not None and each.is_static), None
    )
    if count is not None:
        starts, ends = (ops.with_shape(each.reshape([each.size]), [count]) for each in (starts, ends))
        axes, steps = (
            each if each is None else ops.with_shape(each.reshape([each.size]), [count])
            for each in (axes, steps)
        )
    begins, stops = ([_near(n) for n in each.ints()] for each in (starts, ends))
    listed = range(len(begins)) if axes is None else axes.ints()
    strides = [1] * len(begins) if steps is None else [ops.clip(n, -_FAR, _FAR) for n in steps.ints()]
    for stride in strides:
        ops.require(1 - ops.equal(stride, 0), "a step is 0")
    for axis in range(x.rank):
        bounds = ((begins, 0), (stops, _FAR), (strides, 1))
        x = _slice_axis(
            x, axis, *(for_axis(axis, x.rank, listed, values, default) for values, default in bounds)
        )
    return x


def _slice_axis(x: Tensor, axis: int, start: Size, end: Size, step: Size) -> Tensor:
    size, backward = x.shape[axis], step < 0
    end = size if end == _FAR else end  # the bounds of a product of sizes do not show that it is nearer
    start, end = (ops.where(n < 0, n + size, n) for n in (start, end))
    start = ops.maximum(start, 0)
    start = ops.where(backward, ops.minimum(start, size - 1), start)
    end = ops.where(backward, ops.maximum(end, -1), ops.minimum(end, size))
    length = ops.maximum(-((start - end) // step), 0)
    if backward is False:
        return ops.narrow(x, axis, ops.minimum(start, size), length, step)
    return ops.take(x, ops.arange(length) * step + start, axis)


@rules.rule("Slice", 1)
def slice_by_attributes(x: Tensor, *, starts: list[int], ends: list[int], axes: list[int] | None) -> Tensor:
    return ops.onnx("Slice", x, *(ops.constant(each) for each in (starts, ends, axes) if each is not None))


def _split(
    x: Tensor, axis: int, sizes: Sequence[Size] | None, count: int, *, may_be_uneven: bool = False
) -> list[Tensor]:
    total = x.shape[x.axis(axis)]
    if sizes is None:
        chunk = (total + count - 1) // count
        whole_parts = count - 1 if may_be_uneven else count
        ops.require(whole_parts * chunk <= total, f"the axis does not split into {count} parts")
        # A dynamic size that is a multiple of the count gives provably equal parts.
        sizes = [ops.clip(total - i * chunk, 0, chunk) for i in range(count)]
    elif len(sizes) != count or (isinstance(total - sum(sizes), int) and sum(sizes) != total):
        raise InvalidModel(f"the sizes {list(sizes)} do not split axis {axis} of {x} into {count} outputs")
    ops.require(ops.equal(sum(sizes), total), "the sizes do not add up to that of the axis")
    return [ops.narrow(x, axis, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


@rules.rule("Split", (13, 18))
def split(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    count = len(outputs)
    if num_outputs not in (None, count):
        raise InvalidModel(f"num_outputs is {num_outputs}, but it has {count} outputs")
    listed = None if sizes is None or sizes.size == 0 else ops.with_shape(sizes, [count]).ints()
    return _split(x, axis, listed, count, may_be_uneven=num_outputs is not None)


@rules.rule("Split", (1, 2, 11))
def split_by_attribute(
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    axis: int = 0,
    split: list[int] | None,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    return _split(x, axis, (split or None) if sizes is None else sizes.ints(), len(outputs))


@rules.rule("Concat", (1, 4, 11, 13))
def concat(*inputs: Tensor, axis: int = 1) -> Tensor:
    filled = [x for x in inputs if 0 not in x.shape]

    def is_skipped(x: Tensor) -> bool:
        """As in onnxruntime, an empty input need not fit. One that may fit still adds its length."""
        if 0 not in x.shape or not filled:
            return False
        if x.rank != filled[0].rank or x.shape[x.axis(axis)] == 0:
            return True
        return any(isinstance(other.shape[x.shape.index(0)], int) for other in filled)

    return ops.concat([x for x in inputs if not is_skipped(x)], axis)


def _tile(x: Tensor, counts: Sequence[Size]) -> Tensor:
    if len(counts) != x.rank:
        raise InvalidModel(f"it has {len(counts)} repeats for {x}")
    for axis, count in enumerate(counts):
        if count != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = ops.broadcast_to(ops.expand_dims(x, axis), [*before, count, size, *after])
            x = copies.reshape([*before, count * size, *after])
    return x


@rules.rule("Tile", (6, 13))
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    return _tile(x, ops.with_shape(repeats, [x.rank]).ints())


@rules.rule("Tile", 1)
def tile_one_axis(x: Tensor, count: Tensor, axis: Tensor) -> Tensor:
    return _tile(x, [for_axis(i, x.rank, [axis.item()], [count.item()], 1) for i in range(x.rank)])


@rules.rule("Trilu", 14)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    if x.rank < 2:
        raise InvalidModel(f"its input must have at least two axes, but is {x}")
    above = ops.iota(x.shape[-2:], 1) - ops.iota(x.shape[-2:], 0)
    offset = 0 if k is None else k.reshape([])
    return ops.where(above >= offset if upper else above <= offset, x, ops.constant(0, x.dtype))
