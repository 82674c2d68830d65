"""The attention ops that onnxruntime's transformer optimiser writes."""

from __future__ import annotations

import numpy as np

from tmpatch import InvalidModel, RuleSet, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.attention import attend_projected, cached, masked_scores
from tmpatch_passes.lib.checks import check_rank

rules = RuleSet(
    "decompose-microsoft-attention",
    "Attention, MultiHeadAttention, DecoderMaskedMultiHeadAttention and RelativePositionBias",
    "com.microsoft",
)

_LONGEST_DISTANCE = 1 << 20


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
        if attention_bias is not None and attention_bias.shape[0] != 1:
            # The kernel reads the bias by the number of the batch entry, not of the beam.
            entry = ops.minimum(ops.arange(q.shape[0]) / beams.shape[1], attention_bias.shape[0] - 1)
            attention_bias = ops.take(attention_bias, entry)
    scores = masked_scores(q, keys, scale, attention_bias, mask, mask_filter_value, unidirectional, start)
    y = heads.merge_heads(heads.attended(scores, values)[0])
    return [x.to(query.dtype) for x in (y, k, v, scores)]


@rules.rule("DecoderMaskedMultiHeadAttention", 1)
def decoder_masked_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    beam_width: Tensor | None = None,
    beams: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    output_qk: int = 0,
) -> list[Tensor]:
    """MultiHeadAttention for one token, with the cache in a buffer of fixed length."""
    check_rank(query, "query", 3)
    query = ops.with_shape(query, [query.shape[0], 1, query.shape[2]])
    if key is None:
        query, key, value = heads.split_last(query, [heads.share(query.shape[2], 3, "projections")] * 3)
    if value is None:
        raise InvalidModel("key goes with value")
    if past_key is None:
        check_rank(key, "without a past, key", 4)
    elif past_length is None or not past_present_share_buffer:
        raise InvalidModel("a past needs past_present_share_buffer and past_sequence_length")
    else:
        key, value = (ops.with_shape(x, query.shape) for x in (key, value))
    if beams is not None and past_key is not None:
        check_rank(beams, "cache_indirection", 3)
        width = 1 if beam_width is None else ops.maximum(beam_width.item(), 1)
        beams = beams.reshape([query.shape[0] // width, width, beams.shape[2]])
    return multi_head_attention(
        query, key, value, bias, mask, attention_bias, past_key, past_value, past_length, beams,
        num_heads=num_heads, scale=scale, mask_filter_value=mask_filter_value,
    )  # fmt: skip


@rules.rule("RelativePositionBias", 1)
def relative_position_bias(
    table: Tensor, queries: Tensor, keys: Tensor, *, max_distance: int, is_bidirectional: int = 0
) -> Tensor:
    """T5's bias: near distances have a bucket each, and far ones share buckets on a logarithmic scale."""
    check_rank(table, "bias_table", 2)
    buckets, count = table.shape
    if not isinstance(buckets, int):
        raise Unsupported("the number of buckets must be static; pin it with --input-shape")
    if max_distance > _LONGEST_DISTANCE:
        raise Unsupported(f"max_distance is beyond the limit of {_LONGEST_DISTANCE}")
    side = buckets // 2 if is_bidirectional else buckets
    near = side // 2
    if not 0 < near < max_distance:
        raise InvalidModel(f"{buckets} buckets do not suit a max_distance of {max_distance}")
    # Worked out here, since a back end's logarithm may put a distance on the wrong side of a boundary.
    distances = np.arange(near, max_distance + 1, dtype=np.float32)
    far = (
        np.log(distances / np.float32(near))
        / np.log(np.float32(max_distance / near))
        * np.float32(side - near)
    )
    bucket_of = np.concatenate([np.arange(near), np.minimum(near + far.astype(np.int64), side - 1)])

    ahead = ops.arange(ops.maximum(keys.item(), 0)) - ops.arange(ops.maximum(queries.item(), 0))[:, None]
    bucket = ops.take(
        ops.constant(bucket_of), ops.clip(abs(ahead) if is_bidirectional else -ahead, 0, max_distance)
    )
    if is_bidirectional:
        bucket = ops.where(ahead > 0, bucket + side, bucket)
    # The table is stored head by head, whatever its shape says.
    return ops.take(table.reshape([count, buckets]), bucket, 1)[None]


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
