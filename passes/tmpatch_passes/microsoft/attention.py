"""Attention and MultiHeadAttention, as onnxruntime's transformer optimiser writes them."""

from __future__ import annotations

import numpy as np

from tmpatch import InvalidModel, Size, Tensor, Unsupported, ops
from tmpatch_passes import heads
from tmpatch_passes.stock import family

rules = family("decompose-microsoft-attention", "Attention and MultiHeadAttention", "com.microsoft")

_ROTARY_BASE = 10000.0
# What onnxruntime puts in the place of a later token's mask.
_FUTURE = float(np.finfo(np.float32).min)


@rules.rule(
    "Attention",
    1,
    name="projected_attention",
    reason="stock takes it for the standard's op of that name",
    witness="""(float[1,3,4] x, float[4,12] w, float[12] b) => (float[1,3,4] y)
        { y = com.microsoft.Attention<num_heads=2>(x, w, b) }""",
)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor]:
    heads.check_rank(x, "input", 3)
    heads.check_rank(weights, "weights", 2)
    projected = x.widen() @ weights.widen()
    results = attend_projected(
        projected if bias is None else projected + ops.with_shape(bias, projected.shape[2:]),
        mask,
        past,
        attention_bias,
        past_length,
        num_heads=num_heads,
        unidirectional=unidirectional,
        qkv_hidden_sizes=qkv_hidden_sizes,
        scale=scale,
        mask_filter_value=mask_filter_value,
        do_rotary=do_rotary,
        rotary_embedding_dim=rotary_embedding_dim,
        past_present_share_buffer=past_present_share_buffer,
    )
    return [result.to(x.dtype) for result in results]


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
        heads.check_rank(past, "past", 5)
        past = ops.with_shape(past.widen(), [2, *past.shape[1:]])
        start = past_length.item() if past_present_share_buffer and past_length is not None else past.shape[3]
    if do_rotary:
        q, k = (_rotated_as_neox(each, start, rotary_embedding_dim) for each in (q, k))
    total = start + k.shape[2]
    if past is not None:
        k, v = (_cached(past[i], new, start, past_present_share_buffer) for i, new in enumerate((k, v)))
    scores = _scores(
        q, ops.narrow(k, 2, 0, total), scale, attention_bias, mask, mask_filter_value, unidirectional, start
    )
    y = heads.merge_heads(heads.attended(scores, ops.narrow(v, 2, 0, total))[0])
    if isinstance(k.shape[3] - v.shape[3], int) and k.shape[3] != v.shape[3]:
        return [y]
    return [y, ops.stack([k, v])]


@rules.rule(
    "MultiHeadAttention",
    1,
    reason="stock has no converter",
    witness="""(float[1,3,4] q, float[1,2,4] k) => (float[1,3,4] y)
        { y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k) }""",
)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beams: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor]:
    if (past_key is None) != (past_value is None):
        raise InvalidModel("past_key and past_value go together")
    q, k, v = heads.aligned(*(x.widen() for x in _unpacked(query, key, value, num_heads)))
    if bias is not None:
        parts = heads.split_last(bias.reshape([bias.size]), [num_heads * x.shape[3] for x in (q, k, v)])
        q_bias, k_bias, v_bias = (part.reshape([num_heads, 1, -1]) for part in parts)
        q = q + q_bias
        # Keys and values that come split into heads are a cache, and have had their bias.
        if key is None or key.rank != 4:
            k, v = k + k_bias, v + v_bias

    start: Size = 0
    total = k.shape[2]
    if past_key is not None and past_value is not None:
        capacity = heads.like_cache(past_key, k).shape[2]
        start = capacity if past_length is None else past_length.item()
        total = start + total
        k = _cached(past_key.widen(), k, start, past_length is not None)
        v = _cached(heads.like_cache(past_value.widen(), v, capacity), v, start, past_length is not None)
    keys, values = (ops.narrow(x, 2, 0, total) for x in (k, v))
    if beams is not None and past_key is not None:
        keys, values = (_from_beams(x, beams, start) for x in (keys, values))
    scores = _scores(q, keys, scale, attention_bias, mask, mask_filter_value, unidirectional, start)
    y = heads.merge_heads(heads.attended(scores, values)[0])
    return [x.to(query.dtype) for x in (y, k, v, scores)]


def _unpacked(q: Tensor, k: Tensor | None, v: Tensor | None, count: int) -> list[Tensor]:
    def parts(x: Tensor, number: int) -> list[Tensor]:
        heads.check_rank(x, "a packed operand", 5)
        x = ops.with_shape(x, [*x.shape[:2], count, number, x.shape[4]])
        return [x[:, :, :, i].transpose([0, 2, 1, 3]) for i in range(number)]

    if k is None:
        return parts(q, 3)
    others = parts(k, 2) if v is None else [x if x.rank == 4 else heads.split_heads(x, count) for x in (k, v)]
    return [
        heads.split_heads(q, count),
        *(ops.with_shape(x, [x.shape[0], count, *x.shape[2:]]) for x in others),
    ]


def _cached(past: Tensor, new: Tensor, start: Size, is_buffer: int) -> Tensor:
    past = heads.like_cache(past, new)
    if not is_buffer:
        return ops.concat([past, new], 2)
    fits = ops.minimum(start, past.shape[2] - new.shape[2] - start) >= 0
    ops.require(fits, "past_sequence_length leaves no room in the cache")
    return ops.update_slice(past, new, 2, start)


def _from_beams(cache: Tensor, beams: Tensor, start: Size) -> Tensor:
    """Each past token, from the beam that `beams` names for it."""
    heads.check_rank(beams, "cache_indirection", 3)
    rows, _, total, _ = cache.shape
    width = beams.shape[1]
    row, head, token = (ops.iota(cache.shape[:3], axis) for axis in range(3))
    beam = ops.narrow(beams, 2, 0, total).reshape([rows, 1, total]).to(ops.I64)
    source = ops.where(token < start, row // width * width + ops.clip(beam, 0, width - 1), row)
    return ops.gather(cache, [source, head, token])


def _rotated_as_neox(x: Tensor, start: Size, features: int) -> Tensor:
    half = (features or x.shape[3]) // 2
    frequencies = ops.exp(ops.arange(half, x.dtype) / half * -float(np.log(_ROTARY_BASE)))
    angles = (ops.arange(x.shape[2]) + start).to(x.dtype)[:, None] * frequencies
    return heads.rotated(x, ops.cos(angles), ops.sin(angles), interleaved=0)


def _scores(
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
        # A lone query sees every key, even if there are more new keys than one.
        reach = ops.where(ops.equal(shape[2], 1), shape[3], start)
        is_future = ops.iota(shape, 3) > ops.iota(shape, 2) + reach
        penalty = ops.where(is_future, _FUTURE, zero if penalty is None else penalty)
    if bias is not None:
        heads.check_rank(bias, "attention_bias", 4)
        bias = heads.fitted(ops.with_shape(bias.widen(), [*bias.shape[:2], *shape[2:]]), shape)
        penalty = bias if penalty is None else bias + penalty
    return scores if penalty is None else scores + penalty


def _unmasked(mask: Tensor, scores: Tensor) -> Tensor:
    batch, _, queries, keys = scores.shape
    if mask.rank == 4:
        raise Unsupported("onnxruntime's CPU kernel defines no 4-D mask; pass [batch, queries, keys] instead")
    heads.check_rank(mask, "the mask", 1, 2, 3)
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
