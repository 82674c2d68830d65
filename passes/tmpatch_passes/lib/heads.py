"""What the attention ops share. Queries, keys and values are laid out as [batch, heads, length, width]."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tmpatch import InvalidModel, Size, Tensor, ops
from tmpatch_passes.lib.checks import check_rank
from tmpatch_passes.lib.lookup import require_within


def share(total: Size, count: Size | None, what: str) -> Size:
    """`total // count`, which must leave nothing over."""
    if count is None or (isinstance(count, int) and count < 1):
        raise InvalidModel(f"the number of {what} must be given, and positive")
    if isinstance(total, int) and isinstance(count, int) and total % count:
        raise InvalidModel(f"{total} does not divide evenly among {count} {what}")
    return total // count


def split_last(x: Tensor, sizes: Sequence[Size]) -> list[Tensor]:
    x = ops.with_shape(x, [*x.shape[:-1], sum(sizes)])
    return [ops.narrow(x, -1, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def split_heads(x: Tensor, heads: Size | None) -> Tensor:
    """From [batch, length, heads * width]."""
    check_rank(x, "an operand with its heads packed", 3)
    width = share(x.shape[2], heads, "heads")
    assert heads is not None
    return x.reshape([*x.shape[:2], heads, width]).transpose([0, 2, 1, 3])


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.transpose([0, 2, 1, 3]).reshape([batch, length, heads * width])


def aligned(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The three, with the sizes that must agree stated to."""
    for x, name in ((q, "the query"), (k, "the key"), (v, "the value")):
        check_rank(x, name, 4)

    def common(axis: int, *tensors: Tensor) -> Size:
        sizes = [x.shape[axis] for x in tensors]
        return next((size for size in sizes if isinstance(size, int)), sizes[0])

    batch, heads, length, width = common(0, q, k, v), common(1, k, v), common(2, k, v), common(3, q, k)
    return (
        ops.with_shape(q, [batch, *q.shape[1:3], width]),
        ops.with_shape(k, [batch, heads, length, width]),
        ops.with_shape(v, [batch, heads, length, v.shape[3]]),
    )


def grouped(
    q: Tensor, k: Tensor | None, v: Tensor | None, count: int, kv_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Queries with `count` heads, and keys and values with fewer. Without those, `q` holds all three."""
    counts = count, kv_count, kv_count
    if k is None or v is None:
        check_rank(q, "query", 3)
        width = share(q.shape[2], sum(counts), "heads")
        q, k, v = split_last(q, [each * width for each in counts])
    return aligned(*map(split_heads, (q, k, v), counts))


def like_cache(past: Tensor, new: Tensor, length: Size | None = None) -> Tensor:
    """A cache, stated to differ from the new keys or values only in its length."""
    check_rank(past, "the past", 4)
    return ops.with_shape(past, [*new.shape[:2], past.shape[2] if length is None else length, new.shape[3]])


@ops.spellable
def joined_rows(old: Tensor, new: Tensor, rows: Tensor) -> Tensor:
    """These tokens of `old` and `new` together, or 0 beyond them. `rows` broadcasts to [batch, heads, count]."""
    source, shape = ops.concat([old, new], 2), [*new.shape[:2], rows.shape[2]]
    inside = ops.clip(rows, 0, source.shape[2] - 1)
    tokens = ops.gather(source, [ops.iota(shape, 0), ops.iota(shape, 1), inside])
    return ops.where(rows[..., None] < source.shape[2], tokens, 0)


def scaled(q: Tensor, scale: float | None) -> Tensor:
    """In the type to compute in. The default scale is one over the root of the width."""
    q, width = q.widen(), q.shape[-1]
    if scale is not None:
        return q * scale
    if isinstance(width, int):
        return q * (1 / math.sqrt(width or 1))
    return q * ops.rsqrt(ops.constant(width).to(q.dtype))


def grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, where each head of `b` serves a run of the heads of `a`. Stacking their rows saves copying `b`."""
    batch, heads, rows, depth = a.shape
    group = share(heads, b.shape[1], "key and value heads")
    stacked = a.reshape([batch, b.shape[1], group * rows, depth])
    return (stacked @ b.to(a.dtype)).reshape([batch, heads, rows, b.shape[3]])


@ops.spellable
def similarities(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    """The scaled scores, as [batch, heads, queries, keys]."""
    return grouped_product(scaled(q, scale), k.transpose([0, 1, 3, 2]))


@ops.spellable
def attended(scores: Tensor, values: Tensor, sinks: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The values under the softmax of the scores, and those weights.

    A sink is one more score, whose weight goes nowhere. The division comes after the product, which saves a
    pass over all the scores.
    """
    peak = scores.max(3, keepdims=True)
    peak = peak if sinks is None else ops.maximum(peak, sinks)
    powers = ops.exp(scores - peak)
    total = powers.sum(3, keepdims=True)
    # The peak's own power is 1, so the bound only acts where there is no key.
    total = ops.maximum(total if sinks is None else total + ops.exp(sinks - peak), 1)
    return grouped_product(powers, values) / total, powers / total


def capped(scores: Tensor, softcap: float) -> Tensor:
    return ops.tanh(scores / softcap) * softcap if softcap > 0 else scores


def fitted(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x` with the rank of `shape`, which it must broadcast to. Its static 1s stay, so nothing is copied."""
    if x.rank > len(shape):
        raise InvalidModel(f"{x} does not broadcast to {list(shape)}")
    x = x.reshape([1] * (len(shape) - x.rank) + list(x.shape))
    return ops.broadcast_to(x, [1 if size == 1 else wanted for size, wanted in zip(x.shape, shape)])


def per_batch(x: Tensor, batch: Size) -> Tensor:
    """One integer for each batch entry, shaped to broadcast over scores."""
    return ops.with_shape(x.reshape([x.size]), [batch]).to(ops.I64).reshape([batch, 1, 1, 1])


def rows_at(table: Tensor, indices: Tensor, is_checked: bool = True) -> Tensor:
    """Without guards, an index out of range reads the nearest row, and no other memory."""
    check_rank(table, "a table", 2)
    if is_checked:
        require_within(indices, 0, table.shape[0])
    return ops.take(table, ops.clip(indices.to(ops.I64), 0, table.shape[0] - 1))


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turn pairs of the leading features of `x`, one for each of the last axis of `cos`, which broadcasts."""
    *leading, width = x.shape
    half = cos.shape[-1]
    ops.require(2 * half <= width, "the rotary cache is wider than half a head")
    cos, sin = (fitted(each.widen(), [*leading, half]) for each in (cos, ops.with_shape(sin, cos.shape)))
    axis = -1 if interleaved else -2
    pairs = (
        ops.narrow(x, -1, 0, 2 * half).widen().reshape([*leading, *([half, 2] if interleaved else [2, half])])
    )
    real, imaginary = (ops.squeeze(ops.narrow(pairs, axis, i, 1), axis) for i in (0, 1))
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    turned = ops.stack(parts, -1).reshape([*leading, 2 * half]) if interleaved else ops.concat(parts, -1)
    whole = ops.concat([turned.to(x.dtype), ops.narrow(x, -1, 2 * half, width - 2 * half)], -1)
    return ops.with_shape(whole, x.shape)


def rotated_by_token(x: Tensor, cos: Tensor, sin: Tensor, heads: Size | None, interleaved: int) -> Tensor:
    """`x` may have its heads packed. `cos` and `sin` are [batch, length, pairs]."""
    if x.rank == 4:
        return rotated(x, cos[:, None], sin[:, None], interleaved)
    width = share(x.shape[2], heads, "heads")
    assert heads is not None
    by_head = x.reshape([*x.shape[:2], heads, width])
    return rotated(by_head, cos[:, :, None], sin[:, :, None], interleaved).reshape(x.shape)
