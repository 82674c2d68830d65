"""Attention as onnxruntime's own ops define it, with their masks and caches."""

from __future__ import annotations

import numpy as np

from tmpatch import InvalidModel, Size, Tensor, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.checks import check_rank

_ROTARY_BASE = 10000.0
# What onnxruntime puts in the place of a later token's mask.
_FUTURE = float(np.finfo(np.float32).min)


def attend_projected(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float,
    mask_filter_value: float,
    do_rotary: int,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int,
) -> list[Tensor]:
    """Attention, from the queries, keys and values side by side in the last axis."""
    sizes: list[Size] = [*(qkv_hidden_sizes or [])] or [heads.share(projected.shape[2], 3, "projections")] * 3
    if len(sizes) != 3:
        raise InvalidModel(f"qkv_hidden_sizes must have three entries, not {len(sizes)}")
    if past_present_share_buffer and past is not None and past_length is None:
        raise InvalidModel("past_present_share_buffer needs past_sequence_length")
    q, k, v = heads.aligned(
        *(heads.split_heads(part, num_heads) for part in heads.split_last(projected, sizes))
    )

    start: Size = 0
    if past is not None:
        check_rank(past, "past", 5)
        past = ops.with_shape(past.widen(), [2, *past.shape[1:]])
        start = past_length.item() if past_present_share_buffer and past_length is not None else past.shape[3]
    if do_rotary:
        q, k = (_rotated_as_neox(each, start, rotary_embedding_dim) for each in (q, k))
    total = start + k.shape[2]
    if mask is not None and mask.rank == 4:
        # Megatron's: one square for the longest sequence, of which each step reads its own rows.
        square = ops.with_shape(mask, [mask.shape[0], 1, *mask.shape[2:]])[:, 0]
        ops.require(total <= ops.minimum(*square.shape[1:]), "the 4-D mask is shorter than the sequence")
        mask = ops.narrow(ops.narrow(square, 1, start, q.shape[2]), 2, 0, total)
    if past is not None:
        k, v = (cached(past[i], new, start, past_present_share_buffer) for i, new in enumerate((k, v)))
    scores = masked_scores(
        q, ops.narrow(k, 2, 0, total), scale, attention_bias, mask, mask_filter_value, unidirectional, start
    )
    y = heads.merge_heads(heads.attended(scores, ops.narrow(v, 2, 0, total))[0])
    if isinstance(k.shape[3] - v.shape[3], int) and k.shape[3] != v.shape[3]:
        return [y]
    return [y, ops.stack([k, v])]


def cached(past: Tensor, new: Tensor, start: Size, is_buffer: int) -> Tensor:
    past = heads.like_cache(past, new)
    if not is_buffer:
        return ops.concat([past, new], 2)
    fits = ops.minimum(start, past.shape[2] - new.shape[2] - start) >= 0
    ops.require(fits, "past_sequence_length leaves no room in the cache")
    return ops.update_slice(past, new, 2, start)


def _rotated_as_neox(x: Tensor, start: Size, features: int) -> Tensor:
    half = (features or x.shape[3]) // 2
    frequencies = ops.exp(ops.arange(half, x.dtype) / half * -float(np.log(_ROTARY_BASE)))
    angles = (ops.arange(x.shape[2]) + start).to(x.dtype)[:, None] * frequencies
    return heads.rotated(x, ops.cos(angles), ops.sin(angles), interleaved=0)


def masked_scores(
    q: Tensor,
    k: Tensor,
    scale: float,
    bias: Tensor | None,
    mask: Tensor | None,
    mask_filter_value: float,
    unidirectional: int,
    start: Size,
) -> Tensor:
    """What goes into the softmax. Padding only lowers a score, so a row that is all padding still attends."""
    scores = heads.similarities(q, k, scale or None)
    shape, zero = scores.shape, ops.constant(0, scores.dtype)
    penalty = None if mask is None else ops.where(_unmasked(mask, scores), zero, mask_filter_value)
    if unidirectional and shape[2] != 1:
        # The last query sees every key, even if there are more new keys than queries.
        query = ops.iota(shape, 2)
        is_future = (ops.iota(shape, 3) > query + start) & (query < shape[2] - 1)
        penalty = ops.where(is_future, _FUTURE, zero if penalty is None else penalty)
    if bias is not None:
        check_rank(bias, "attention_bias", 4)
        bias = heads.fitted(ops.with_shape(bias.widen(), [*bias.shape[:2], *shape[2:]]), shape)
        penalty = bias if penalty is None else bias + penalty
    return scores if penalty is None else scores + penalty


def _unmasked(mask: Tensor, scores: Tensor) -> Tensor:
    batch, _, queries, keys = scores.shape
    check_rank(mask, "the mask", 1, 2, 3)
    if mask.rank == 3:
        return ops.with_shape(mask, [batch, queries, keys])[:, None] > 0
    if mask.rank == 2:
        # A mask of one column is the same for all keys, and onnxruntime drops it.
        return (heads.fitted(mask, [batch, keys])[:, None, None] > 0) | ops.equal(mask.shape[1], 1)
    # The ends, then either nothing, the starts, or offsets that only other kernels read.
    count = mask.shape[0]
    has_starts = ops.equal(count, 2 * batch)
    is_known = ops.equal(count, batch) | has_starts | ops.equal(count, 3 * batch + 2)
    ops.require(is_known, "a 1-D mask must have batch, 2 * batch or 3 * batch + 2 entries")
    ends, starts = (heads.per_batch(ops.narrow(mask, 0, at, batch), batch) for at in (0, batch * has_starts))
    key = ops.iota(scores.shape, 3)
    return key < ends if has_starts == 0 else (key < ends) & (key >= starts * has_starts)
