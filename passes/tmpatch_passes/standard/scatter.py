"""Ops that write into a tensor at computed indices."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.lookup import checked, checked_along, require_within, wrapped

rules = RuleSet(
    "decompose-onnx-scatter", "ScatterElements, ScatterND, TensorScatter, OneHot and ReverseSequence"
)


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str) -> Tensor:
    if reduction in ("none", "add", "mul", "max", "min"):
        return ops.scatter(x, indices, updates, axis, reduction)  # type: ignore[arg-type]
    if reduction != "mean" or x.dtype is ops.BOOL:
        raise InvalidModel(f"{reduction!r} is not a reduction for {x}")
    wide = ops.F64 if x.dtype.is_float else x.dtype if x.dtype.bits == 64 else ops.I64
    count = ops.scatter(ops.full(x.shape, 1, wide), indices, ops.full(indices.shape, 1, wide), axis, "add")
    x, updates = x.to(wide), updates.to(wide)
    if wide.is_float:
        return ops.scatter(x, indices, updates, axis, "add") / count
    # Quotients and remainders are summed apart, so that 64-bit sums cannot overflow.
    each = ops.take_along_axis(count, indices, axis)
    quotients = ops.scatter(x // count, indices, updates // each, axis, "add")
    return quotients + ops.scatter(x % count, indices, updates % each, axis, "add") // count


@rules.rule("Scatter", (9, 11))
def scatter(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int) -> Tensor:
    return ops.onnx("ScatterElements", x, indices, updates, axis=axis)


@rules.rule("ScatterElements", (11, 13, 16, 18, 29))
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    indices = checked_along(x, indices, axis)
    return _scatter(x, indices, ops.with_shape(updates, indices.shape), axis, reduction).to(x.dtype)


@rules.rule("ScatterND", (11, 13, 16, 18, 29))
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    *places, depth = indices.shape[: indices.axis(-1) + 1]
    if not isinstance(depth, int):
        depth = x.rank - (updates.rank - len(places))
    if not 0 <= depth <= x.rank:
        raise InvalidModel(f"the indices {indices} do not suit the data {x}")
    row = ops.full(places, 0, ops.I64)
    for axis in range(depth):
        row = row * x.shape[axis] + checked(indices[..., axis], x.shape[axis])
    rows = [ops.product(places), ops.product(x.shape[depth:])]
    updates = ops.with_shape(updates, [*places, *x.shape[depth:]]).reshape(rows)
    table = x.reshape([ops.product(x.shape[:depth]), rows[1]])
    y = _scatter(table, ops.broadcast_to(row.reshape([rows[0], 1]), rows), updates, 0, reduction)
    return y.to(x.dtype).reshape(x.shape)


@rules.rule("TensorScatter", 24)
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis = cache.axis(axis)
    if axis == 0 or mode not in ("linear", "circular") or update.rank != cache.rank:
        raise InvalidModel(f"it cannot write {update} into {cache} along axis {axis} in mode {mode!r}")
    update = ops.with_shape(update, [*cache.shape[:axis], update.shape[axis], *cache.shape[axis + 1 :]])
    if starts is None:
        return ops.update_slice(cache, update, axis, 0)
    first = ops.with_shape(starts, cache.shape[:1]).reshape(ops.iota(cache.shape, 0).shape)
    places = first + ops.iota(update.shape, axis)
    places = places % cache.shape[axis] if mode == "circular" else ops.clip(places, 0, cache.shape[axis] - 1)
    return ops.scatter(cache, ops.broadcast_to(places, update.shape), update, axis)


def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int, wraps: bool) -> Tensor:
    classes = depth.to(ops.I64).item()
    ops.require(classes > 0, "depth must be positive")
    classes = ops.maximum(classes, 0)
    indices = ops.expand_dims(wrapped(indices, classes) if wraps else indices.to(ops.I64), axis)
    shape = [classes if i == indices.axis(axis) else 1 for i in range(indices.rank)]
    values = ops.with_shape(values, [2])
    return ops.where(ops.equal(indices, ops.arange(classes).reshape(shape)), values[1], values[0])


@rules.rule("OneHot", (11, 28))
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    return _one_hot(indices, depth, values, axis, wraps=True)


@rules.rule("OneHot", 9)
def one_hot_without_wrapping(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    return _one_hot(indices, depth, values, axis, wraps=False)


@rules.rule("ReverseSequence", (10, 28))
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    if x.rank < 2 or {batch_axis, time_axis} != {0, 1}:
        raise InvalidModel("batch_axis and time_axis must be the first two axes")
    time = ops.iota(x.shape, time_axis)
    length = ops.with_shape(lengths, [x.shape[batch_axis]])
    require_within(length, 0, x.shape[time_axis] + 1, "a length is out of range")
    length = ops.minimum(length, x.shape[time_axis]).reshape(ops.iota(x.shape, batch_axis).shape)
    source = ops.where(time < length, length - 1 - time, time)
    return ops.take_along_axis(x, ops.broadcast_to(source, x.shape), time_axis)
