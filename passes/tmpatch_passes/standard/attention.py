"""The standard's softmax attention, and rotary embeddings."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from tmpatch import DType, InvalidModel, RuleSet, Size, Tensor, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.checks import check_rank

rules = RuleSet("decompose-onnx-attention", "Attention, FlexAttention and RotaryEmbedding")


@rules.rule("Attention", (24, 25))
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    scale: float | None,
    softcap: float,
    softmax_precision: int | None,
    qk_matmul_output_mode: int,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Tensor]:
    if (past_key is None) != (past_value is None) or (past_key is not None and lengths is not None):
        raise InvalidModel("past_key and past_value go together, and not with nonpad_kv_seqlen")
    if qk_matmul_output_mode not in range(4) or min(left_window_size, right_window_size) < -1:
        raise InvalidModel("qk_matmul_output_mode must be 0 to 3, and a window's size at least -1")
    is_packed = q.rank == 3
    if is_packed:
        q, k, v = map(heads.split_heads, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads))
    q, k, v = heads.aligned(q, k, v)

    first_query: Tensor | Size = 0
    if past_key is not None and past_value is not None:
        first_query = heads.like_cache(past_key, k).shape[2]
        k = ops.concat([heads.like_cache(past_key, k), k], 2)
        v = ops.concat([heads.like_cache(past_value, v, first_query), v], 2)
    raw = heads.similarities(q.to(ops.F64) if softmax_precision == ops.F64.code else q, k, scale)
    capped = heads.capped(raw, softcap)

    key, visible = ops.iota(raw.shape, 3), []
    if lengths is not None:
        lengths = heads.per_batch(lengths, raw.shape[0])
        first_query = lengths - raw.shape[2]
        visible.append(key < lengths)
    ahead = key - (ops.iota(raw.shape, 2) + first_query)
    if is_causal or right_window_size >= 0:
        visible.append(ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        visible.append(ahead >= -left_window_size)
    bias = None if mask is None else _as_bias(mask, raw)
    if visible:
        allowed = functools.reduce(operator.and_, visible)
        bias = ops.where(allowed, ops.constant(0, raw.dtype) if bias is None else bias, -math.inf)

    biased = capped if bias is None else capped + bias
    if bias is not None and (mask is not None or lengths is not None or left_window_size >= 0):
        # A query that may see no key gives zeros. Its weights are NaN, which would reach the values' gradient.
        is_blind = ops.equal(bias.max(3, keepdims=True), -math.inf)
        scores = ops.where(is_blind, 0, biased) if ops.is_differentiated(v) else biased
        y, weights = (ops.where(is_blind, 0, x) for x in heads.attended(scores, v))
    else:
        y, weights = heads.attended(biased, v)
    stage = (raw, capped, biased, weights)[qk_matmul_output_mode]
    return [heads.merge_heads(y) if is_packed else y, k, v, stage]


@rules.rule("Attention", 23)
def attention_with_broadcast_mask(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    is_causal: int,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    scale: float | None,
    softcap: float,
    softmax_precision: int | None,
    qk_matmul_output_mode: int,
) -> list[Tensor]:
    """A mask of one column serves every key. Later opsets pad it instead."""
    if mask is not None and mask.rank:
        keys = sum(x.shape[x.axis(-2)] for x in (k, past_key) if x is not None)
        mask = ops.broadcast_to(mask, [*mask.shape[:-1], keys])
    return attention(
        q,
        k,
        v,
        mask,
        past_key,
        past_value,
        is_causal=is_causal,
        q_num_heads=q_num_heads,
        kv_num_heads=kv_num_heads,
        scale=scale,
        softcap=softcap,
        softmax_precision=softmax_precision,
        qk_matmul_output_mode=qk_matmul_output_mode,
    )


def _as_bias(mask: Tensor, scores: Tensor) -> Tensor:
    """A mask that is too short hides the keys beyond its end."""
    zero = ops.constant(0, scores.dtype)
    bias = ops.where(mask, zero, -math.inf) if mask.dtype is ops.BOOL else mask.to(scores.dtype)
    keys = scores.shape[3]
    if bias.rank and bias.shape[-1] != keys:
        ops.require(bias.shape[-1] <= keys, "attn_mask is longer than the keys")
        bias = ops.pad(bias, [(0, keys - bias.shape[-1])], -math.inf)
    return heads.fitted(bias, scores.shape)


@rules.rule("FlexAttention", 1, domain="ai.onnx.preview")
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None,
    softmax_precision: int | None,
    score_mod: Callable[[Tensor], list[Tensor]] | None,
    prob_mod: Callable[[Tensor], list[Tensor]] | None,
) -> Tensor:
    q, k, v = heads.aligned(q, k, v)
    precisions: dict[int | None, DType] = {t.code: t for t in (ops.F16, ops.BF16, ops.F32, ops.F64)}
    precisions[None] = q.dtype.accumulator
    if softmax_precision not in precisions:
        raise InvalidModel(f"softmax_precision must name a float type, not {softmax_precision}")

    def modified(x: Tensor, graph: Callable[[Tensor], list[Tensor]] | None) -> Tensor:
        if graph is None:
            return x
        results = graph(x.to(precisions[softmax_precision]))
        if len(results) != 1:
            raise InvalidModel(f"a modifier must have one output, not {len(results)}")
        return ops.with_shape(results[0], x.shape).to(x.dtype)

    scores = heads.similarities(q.to(ops.F64) if softmax_precision == ops.F64.code else q, k, scale)
    return heads.grouped_product(modified(ops.softmax(modified(scores, score_mod), 3), prob_mod), v)


@rules.rule("RotaryEmbedding", 23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Tensor:
    check_rank(x, "X", 3, 4)
    if positions is not None:
        check_rank(positions, "position_ids", 2)
        cos, sin = heads.rows_at(cos, positions), heads.rows_at(sin, positions)
    check_rank(cos, "without position_ids, cos_cache", 3)
    width = x.shape[3] if x.rank == 4 else heads.share(x.shape[2], num_heads, "heads")
    cos = ops.with_shape(cos, [*cos.shape[:2], (rotary_embedding_dim or width) // 2])
    return heads.rotated_by_token(x, cos, ops.with_shape(sin, cos.shape), num_heads, interleaved)


@rules.rule("ScaledDotProductAttention", 1, domain="tmpatch")
def scaled_dot_product_attention(
    q: Tensor,
    transposed_keys: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    visible: Tensor | None = None,
    fill: Tensor | None = None,
    *,
    scale: float,
    zero_nan_weights: int,
) -> Tensor:
    """What the pattern `fuse_attention` builds. Everything broadcasts, as in the ops that it stands for."""
    scores = (q.widen() * scale) @ transposed_keys.widen()
    if visible is not None and fill is not None:
        scores = ops.where(visible, scores, fill)
    weights = ops.softmax(scores if bias is None else scores + bias, -1)
    if zero_nan_weights:
        weights = ops.where(ops.isnan(weights), 0, weights)
    return (weights @ v.widen()).to(q.dtype)
