"""GroupQueryAttention, as onnxruntime's GenAI builder writes it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tmpatch import InvalidModel, RuleSet, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.bits import fields
from tmpatch_passes.lib.checks import check_rank, choice
from tmpatch_passes.lib.quantization import saturated
from tmpatch_passes.lib.statistics import rms_normalized

rules = RuleSet(
    "decompose-microsoft-group-query-attention",
    "GroupQueryAttention and its key and value cache",
    "com.microsoft",
)


@rules.rule("GroupQueryAttention", 1)
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    seqlens_k: Tensor | None = None,
    total_length: Tensor | None = None,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> list[Tensor]:
    if seqlens_k is None or total_length is None:
        raise InvalidModel("seqlens_k and total_sequence_length are required")
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise InvalidModel("key goes with value, and past_key with past_value")
    q, k, v = heads.grouped(query, key, value, num_heads, kv_num_heads)
    q = _normalised(q, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
    k = _normalised(k, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)
    batch, _, queries, _ = q.shape
    total = total_length.item()

    # For each batch entry, the tokens so far, and those before this step. A first prompt is padded on the right.
    ends = heads.per_batch(seqlens_k, batch) + 1
    fresh = queries if query_seqlens is None else heads.per_batch(query_seqlens, batch)
    is_prompt = query_seqlens is None and ops.equal(queries, total)
    starts = ops.where(ops.constant(is_prompt) > 0, 0, ops.maximum(ends - fresh, 0))
    position = starts + ops.iota(q.shape, 2)
    if do_rotary:
        if cos is None or sin is None:
            raise InvalidModel("do_rotary needs cos_cache and sin_cache")
        turns = position[..., 0] if position_ids is None else _given_positions(position_ids, q, is_prompt)
        cos, sin = heads.rows_at(cos, turns, False), heads.rows_at(sin, turns, False)
        ops.require(k.shape[2] <= queries, "do_rotary needs a query for each new key")
        q, k = (
            heads.rotated(
                x, ops.narrow(cos, 2, 0, x.shape[2]), ops.narrow(sin, 2, 0, x.shape[2]), rotary_interleaved
            )
            for x in (q, k)
        )

    k_format = _CacheFormat.of(k, past_key, k_quant_type, k_scale, kv_cache_bit_width)
    v_format = _CacheFormat.of(v, past_value, v_quant_type, v_scale, kv_cache_bit_width)
    k, v = k_format.encoded(k), v_format.encoded(v)
    capacity = 0 if past_key is None else heads.like_cache(past_key, k).shape[2]
    # A layer that shares another's cache brings no keys of its own.
    cached = ops.where(ops.equal(k.shape[2], 0), ends, starts)
    if sliding_window_cache:
        ops.require(
            ops.minimum(local_window_size, capacity - local_window_size + 1) > 0,
            "the cache must hold the local window",
        )
        first = _evicted(cached, capacity, local_window_size)
        seen = _Rows(first, capacity + k.shape[2])
        kept = _Rows(_evicted(ends, capacity, local_window_size), capacity)
    else:
        first = ops.constant(0)
        seen = kept = _Rows(first, ops.maximum(total, capacity))
    keys, values = (
        seen.read(past, new, capacity, first, cached) for past, new in ((past_key, k), (past_value, v))
    )
    present = (
        [keys, values]
        if kept is seen
        else [kept.read(past, new, capacity, first, cached) for past, new in ((past_key, k), (past_value, v))]
    )

    keys, values = k_format.decoded(keys), v_format.decoded(values)
    scores = heads.capped(heads.similarities(q, keys, scale or None), softcap)
    column = ops.iota(scores.shape, 3) + first
    if bias is not None:
        scores = scores + _bias_at(bias, column, scores)
    last = ops.minimum(position, ends - 1) if causal else ends - 1
    visible = column <= last
    if head_sink is None and smooth_softmax == 1:
        head_sink = ops.full([num_heads], 0, scores.dtype)
    if head_sink is not None:
        head_sink = ops.with_shape(head_sink.to(scores.dtype), [num_heads])[:, None, None]
    if local_window_size >= 0:
        # In onnxruntime's tiled kernel a padded row's window slides on, past the last token. In the other it stops.
        has_tiles = query.dtype is ops.F32 or k_format.scale is not None
        is_tiled = has_tiles and not (softcap or qk_output) and head_sink is None
        before = (position if is_tiled and causal else last) - local_window_size
        visible = visible & (column > before)
        if head_sink is None:  # A row that sees no key gives zeros.
            head_sink = ops.where(before < last, -math.inf, ops.constant(0, scores.dtype))
    y, weights = heads.attended(ops.where(visible, scores, -math.inf), values, head_sink)
    results = [heads.merge_heads(y).to(query.dtype), *present]
    if qk_output:
        if sliding_window_cache:
            raise Unsupported("onnxruntime defines no output_qk for a sliding-window cache")
        qk = ops.where(visible, scores, 0) if qk_output == 1 else weights
        results.append(ops.narrow(qk, 3, 0, total).to(query.dtype))
    return results


@dataclass
class _CacheFormat:
    """How the cache holds its numbers: as they are, or as multiples of `scale` in int8 or in half a byte."""

    scale: Tensor | None = None
    bits: int = 0

    @classmethod
    def of(cls, new: Tensor, past: Tensor | None, kind: str, scale: Tensor | None, bits: int) -> _CacheFormat:
        if choice("a quant_type", kind, "NONE", "PER_TENSOR", "PER_CHANNEL") == "NONE":
            if past is not None and (past.dtype.is_narrow or not past.dtype.is_float):
                raise InvalidModel(f"the cache is {past}, but has no quant_type")
            return cls()
        if scale is None or bits not in (4, 8):
            raise InvalidModel("a quantised cache needs k_scale, v_scale and a kv_cache_bit_width of 4 or 8")
        if past is not None and past.dtype is not (ops.I8 if bits == 8 else ops.U8):
            raise Unsupported(
                f"its cache is {past} with {bits} bits; onnxruntime's CPU kernel "
                "defines only int8 with 8 bits, and uint8 with 4"
            )
        return cls(scale.reshape([] if kind == "PER_TENSOR" else [new.shape[1], 1, new.shape[3]]), bits)

    def encoded(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        steps = x.widen() * ops.where(ops.equal(self.scale, 0), 1, 1 / self.scale)
        if self.bits == 8:
            return saturated(steps, None, ops.I8)
        codes = ops.clip(ops.rint(steps), -8, 7).to(ops.I32) + 8
        pairs = codes.reshape([*x.shape[:3], heads.share(x.shape[3], 2, "halves of a byte"), 2])
        return (pairs[..., 0] + pairs[..., 1] * 16).to(ops.U8)

    def decoded(self, cache: Tensor) -> Tensor:
        if self.scale is None:
            return cache
        return (cache if self.bits == 8 else fields(cache, 4) - 8).to(ops.F32) * self.scale


@dataclass
class _Rows:
    """A run of `count` positions from `first` on, which may differ by batch entry."""

    first: Tensor
    count: Size

    def read(
        self, past: Tensor | None, new: Tensor, capacity: Size, held_from: Tensor, cached: Tensor
    ) -> Tensor:
        """Positions below `cached` are in `past`, which starts at `held_from`. Then come the new ones, then 0."""
        position = ops.iota([1, 1, self.count, 1], 2) + self.first
        row = ops.where(position < cached, position - held_from, position - cached + capacity)
        old = new[:, :, :0] if past is None else heads.like_cache(past, new, capacity).to(new.dtype)
        return heads.joined_rows(old, new, row[..., 0])


def _evicted(tokens: Tensor, capacity: Size, window: int) -> Tensor:
    """How many of the oldest tokens a window-sized cache has dropped. It drops a block at a time."""
    block = capacity - window + 1
    return (ops.maximum(tokens - capacity, 0) + (block - 1)) // block * block


def _normalised(x: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    if weight is None:
        return x
    return (rms_normalized(x, [3], epsilon)[0] * ops.with_shape(weight, x.shape[3:])).to(x.dtype)


def _given_positions(position_ids: Tensor, q: Tensor, is_prompt: Size) -> Tensor:
    """A first prompt counts on from the very first position, and the others are not read."""
    check_rank(position_ids, "position_ids", 2)
    given = ops.broadcast_to(position_ids, [q.shape[0], q.shape[2]])
    return ops.where(ops.constant(is_prompt) > 0, given[:1, :1] + ops.arange(q.shape[2]), given)[:, None]


def _bias_at(bias: Tensor, column: Tensor, scores: Tensor) -> Tensor:
    """The bias has a column for each position so far, where the scores have one for each row of the cache."""
    check_rank(bias, "attention_bias", 4)
    bias = ops.narrow(bias, 2, 0, scores.shape[2])
    bias = ops.broadcast_to(bias, [*scores.shape[:3], bias.shape[3]])
    inside = ops.broadcast_to(ops.minimum(column, bias.shape[3] - 1), scores.shape)
    return ops.take_along_axis(bias, inside, 3)
