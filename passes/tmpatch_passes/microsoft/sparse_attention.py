"""SparseAttention: causal attention in which each block of queries sees only some blocks of keys."""

from __future__ import annotations

import math

import numpy as np

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.checks import check_rank, required
from tmpatch_passes.lib.marks import marked

rules = RuleSet("decompose-microsoft-sparse-attention", "SparseAttention", "com.microsoft")

# Finite, so that a query with no block in view attends to all earlier keys alike.
_OUT_OF_VIEW = float(np.finfo(np.float32).min)


@rules.rule("SparseAttention", 1)
def sparse_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    row_starts: Tensor | None = None,
    columns: Tensor | None = None,
    total_length: Tensor | None = None,
    key_lengths: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> list[Tensor]:
    """The cache is a buffer of fixed length, in which the new keys and values take their places."""
    past_key, past_value = required(past_key, "past_key"), required(past_value, "past_value")
    row_starts, columns = required(row_starts, "block_row_indices"), required(columns, "block_col_indices")
    total_length = required(total_length, "total_sequence_length")
    key_lengths = required(key_lengths, "key_total_sequence_lengths")
    if (key is None) != (value is None):
        raise InvalidModel("key goes with value")
    if sparse_block_size < 1:
        raise InvalidModel(f"sparse_block_size must be positive, not {sparse_block_size}")
    q, k, v = heads.grouped(query, key, value, num_heads, kv_num_heads)
    batch, _, queries, _ = q.shape
    k, v = (ops.with_shape(x, [batch, kv_num_heads, queries, q.shape[3]]) for x in (k, v))
    total, capacity = total_length.item(), heads.like_cache(past_key, k).shape[2]
    ops.require(
        ops.minimum(total - queries, capacity - total) >= 0, "total_sequence_length does not fit the cache"
    )

    # A first prompt is padded on the right.
    is_prompt = ops.constant(ops.equal(queries, total)) > 0
    starts = ops.where(is_prompt, 0, ops.maximum(heads.per_batch(key_lengths, batch) - queries, 0))
    position = starts + ops.iota(q.shape, 2)
    if do_rotary:
        if cos is None or sin is None:
            raise InvalidModel("do_rotary needs cos_cache and sin_cache")
        cos, sin = (heads.rows_at(table, position[..., 0], False) for table in (cos, sin))
        q, k = (heads.rotated(x, cos, sin, rotary_interleaved) for x in (q, k))
    k, v = (
        _written(heads.like_cache(past, new, capacity), new, starts)
        for past, new in ((past_key, k), (past_value, v))
    )

    scores = heads.similarities(q, ops.narrow(k, 2, 0, total), scale or None)
    blocks = _blocks_in_view(row_starts, columns, position[:, 0, :, 0] / sparse_block_size, num_heads)
    block_of_key = ops.minimum(ops.arange(total) / sparse_block_size, blocks.shape[3] - 1)
    scores = ops.where(ops.take(blocks, block_of_key, 3), scores, _OUT_OF_VIEW)
    scores = ops.where(ops.iota(scores.shape, 3) <= position, scores, -math.inf)
    return [heads.merge_heads(heads.attended(scores, ops.narrow(v, 2, 0, total))[0]).to(query.dtype), k, v]


def _written(cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
    """`cache`, with `new` from each batch entry's own start on."""
    shape, length = cache.shape[:3], new.shape[2]
    row = ops.iota(cache.shape, 2) - starts
    rows = ops.gather(new, [ops.iota(shape, 0), ops.iota(shape, 1), ops.clip(row[..., 0], 0, length - 1)])
    return ops.where((row >= 0) & (row < length), rows, cache)


def _blocks_in_view(row_starts: Tensor, columns: Tensor, rows: Tensor, count: int) -> Tensor:
    """For [batch, queries] rows of the compressed layouts, bools in [batch, heads, queries, blocks].

    The heads take the layouts in turn. Only these rows are expanded, as a long model has millions of blocks.
    """
    check_rank(row_starts, "block_row_indices", 2)
    check_rank(columns, "block_col_indices", 2)
    blocks = row_starts.shape[1] - 1
    layout = (ops.arange(count) % row_starts.shape[0])[:, None, None]
    rows = ops.minimum(rows, blocks - 1)[:, None, :, None]
    first, end = (ops.gather(row_starts, [layout, at]).to(ops.I64) for at in (rows, rows + 1))
    entry = first + ops.arange(blocks)
    listed = ops.gather(columns, [layout, ops.clip(entry, 0, columns.shape[1] - 1)]).to(ops.I64)
    return marked(ops.where(entry < end, listed, -1), blocks)
