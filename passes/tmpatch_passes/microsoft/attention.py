"""Attention and MultiHeadAttention, as onnxruntime's transformer optimiser writes them."""

from __future__ import annotations

from tmpatch import InvalidModel, Size, Tensor, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.attention import attend_projected, cached, masked_scores
from tmpatch_passes.lib.checks import check_rank
from tmpatch_passes.lib.family import family

rules = family("decompose-microsoft-attention", "Attention and MultiHeadAttention", "com.microsoft")


@rules.rule("Attention", 1, name="projected_attention")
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
    check_rank(x, "input", 3)
    check_rank(weights, "weights", 2)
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


@rules.rule("MultiHeadAttention", 1)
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
        k = cached(past_key.widen(), k, start, past_length is not None)
        v = cached(heads.like_cache(past_value.widen(), v, capacity), v, start, past_length is not None)
    keys, values = (ops.narrow(x, 2, 0, total) for x in (k, v))
    if beams is not None and past_key is not None:
        keys, values = (_from_beams(x, beams, start) for x in (keys, values))
    scores = masked_scores(q, keys, scale, attention_bias, mask, mask_filter_value, unidirectional, start)
    y = heads.merge_heads(heads.attended(scores, values)[0])
    return [x.to(query.dtype) for x in (y, k, v, scores)]


def _unpacked(q: Tensor, k: Tensor | None, v: Tensor | None, count: int) -> list[Tensor]:
    def parts(x: Tensor, number: int) -> list[Tensor]:
        check_rank(x, "a packed operand", 5)
        x = ops.with_shape(x, [*x.shape[:2], count, number, x.shape[4]])
        return [x[:, :, :, i].transpose([0, 2, 1, 3]) for i in range(number)]

    if k is None:
        return parts(q, 3)
    others = parts(k, 2) if v is None else [x if x.rank == 4 else heads.split_heads(x, count) for x in (k, v)]
    return [
        heads.split_heads(q, count),
        *(ops.with_shape(x, [x.shape[0], count, *x.shape[2:]]) for x in others),
    ]


def _from_beams(cache: Tensor, beams: Tensor, start: Size) -> Tensor:
    """Each past token, from the beam that `beams` names for it."""
    check_rank(beams, "cache_indirection", 3)
    rows, _, total, _ = cache.shape
    width = beams.shape[1]
    row, head, token = (ops.iota(cache.shape[:3], axis) for axis in range(3))
    beam = ops.narrow(beams, 2, 0, total).reshape([rows, 1, total]).to(ops.I64)
    source = ops.where(token < start, row // width * width + ops.clip(beam, 0, width - 1), row)
    return ops.gather(cache, [source, head, token])
