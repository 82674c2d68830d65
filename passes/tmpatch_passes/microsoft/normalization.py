"""onnxruntime's fused normalisations."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib import heads, quantization
from tmpatch_passes.lib.checks import check_rank
from tmpatch_passes.lib.statistics import rms_normalized, standardized, stash_dtype

rules = RuleSet(
    "decompose-microsoft-normalization",
    "The Skip, Embed, Simplified and Group normalisations",
    "com.microsoft",
)
quantized_rules = RuleSet(
    "decompose-microsoft-integer-products",
    "QGemm, QAttention, DynamicQuantizeMatMul and their kin",
    "com.microsoft",
)


def _per_feature(parameter: Tensor, x: Tensor) -> Tensor:
    return ops.with_shape(parameter.widen(), x.shape[-1:])


def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float) -> list[Tensor]:
    y, mean, inverse_deviation = standardized(x, [x.rank - 1], epsilon)
    y = y * _per_feature(gamma, x)
    return [y if beta is None else y + _per_feature(beta, x), mean, inverse_deviation]


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    """Only the batch of `skip` broadcasts."""
    check_rank(x, "input", 2, 3)
    check_rank(skip, "skip", 2, 3)
    total = x.widen() + heads.fitted(ops.with_shape(skip, [*skip.shape[:-2], *x.shape[-2:]]), x.shape)
    return total if bias is None else total + _per_feature(bias, x)


@rules.rule("SkipLayerNormalization", 1)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _with_skip(x, skip, bias)
    y, mean, inverse_deviation = _layer_norm(total, gamma, beta, epsilon)
    return [y.to(x.dtype), mean.to(ops.F32), inverse_deviation.to(ops.F32), total.to(x.dtype)]


@rules.rule("SkipSimplifiedLayerNormalization", 1)
def skip_rms_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _with_skip(x, skip, bias)
    y, factor = rms_normalized(total, [-1], epsilon)
    y = y * _per_feature(gamma, x)
    return [y.to(x.dtype), ops.full(factor.shape, 0, ops.F32), factor.to(ops.F32), total.to(x.dtype)]


@rules.rule("SimplifiedLayerNormalization", 1, domain="")
def simplified_layer_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    """onnxruntime puts this op in the default domain."""
    y, factor = rms_normalized(x, range(x.axis(axis), x.rank), epsilon)
    y = y * heads.fitted(scale, x.shape)
    return [y.to(scale.dtype), factor.to(stash_dtype(stash_type))]


@rules.rule("GatedRMSNorm", 1)
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    if activation not in ("silu", "swish", "sigmoid"):
        raise InvalidModel(f"activation must be silu, swish or sigmoid, not {activation!r}")
    check_rank(scale, "scale", 1)
    count = heads.share(x.shape[x.axis(-1)], scale.size, "features")
    groups, gate = x.reshape([*x.shape[:-1], count, scale.size]), ops.with_shape(gate.widen(), x.shape)
    y = (rms_normalized(groups, [-1], epsilon)[0] * scale).reshape(x.shape) * ops.sigmoid(gate)
    return (y if activation == "sigmoid" else y * gate).to(x.dtype)


@rules.rule("EmbedLayerNormalization", 1)
def embed_layer_norm(
    ids: Tensor,
    segment_ids: Tensor | None = None,
    words: Tensor | None = None,
    positions: Tensor | None = None,
    segments: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """`mask_index_type` only tells onnxruntime's shape inference whether the second output is used."""
    if words is None or positions is None or gamma is None or (segment_ids is None) != (segments is None):
        raise InvalidModel(
            "it needs word and position embeddings and gamma, and segment ids with their embedding"
        )
    check_rank(ids, "input_ids", 2)
    batch, length = ids.shape
    total = heads.rows_at(words, ids).widen()
    if position_ids is None:
        ops.require(length <= positions.shape[0], "the sequence is longer than the position embedding")
        total = total + ops.with_shape(ops.narrow(positions, 0, 0, length), total.shape[1:])
    else:
        total = total + heads.fitted(heads.rows_at(positions, position_ids), total.shape)
    if segments is not None and segment_ids is not None:
        total = total + ops.with_shape(heads.rows_at(segments, segment_ids), total.shape)
    if mask is None:
        lengths = ops.full([batch], 0, ops.I32)
    else:
        lengths = ops.equal(ops.with_shape(mask, ids.shape), 1).to(ops.I32).sum(1)
    return [_layer_norm(total, gamma, beta, epsilon)[0].to(words.dtype), lengths, total.to(words.dtype)]


@rules.rule("GroupNorm", 1, name="fused_group_norm")
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    check_rank(x, "X", 4)
    if activation not in (0, 1):
        raise InvalidModel(f"activation must be 0 for none or 1 for SiLU, not {activation}")
    images = (ops.moveaxis(x, 3, 1) if channels_last else x).widen()
    gamma, beta = (ops.with_shape(each.to(images.dtype), images.shape[1:2]) for each in (gamma, beta))
    y: Tensor = ops.onnx("GroupNormalization", images, gamma, beta, num_groups=groups, epsilon=epsilon)
    y = y * ops.sigmoid(y) if activation else y
    return (ops.moveaxis(y, 1, 3) if channels_last else y).to(x.dtype)


@rules.rule("SkipGroupNorm", 1)
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    def spread(term: Tensor) -> Tensor:
        if term.rank <= 2:
            term = ops.expand_dims(term, [-3, -2] if channels_last else [-2, -1])
        return heads.fitted(term, x.shape)

    total = x.widen() + spread(skip)
    total = total if bias is None else total + spread(bias)
    y = group_norm(
        total, gamma, beta, groups=groups, activation=activation, channels_last=channels_last, epsilon=epsilon
    )
    return [y.to(x.dtype), total.to(x.dtype)]


@quantized_rules.rule("QEmbedLayerNormalization", 1, name="qembed_layer_norm")
def qembed_layer_norm(
    ids: Tensor, segment_ids: Tensor | None = None, *rest: Tensor | None, epsilon: float = 1e-12
) -> list[Tensor]:
    """After the ids come three tables, gamma and beta; the mask; their five scales; and their five zero points."""
    if len(rest) != 16:
        raise InvalidModel(f"it needs 18 inputs, not {len(rest) + 2}")
    words, positions, segments, gamma, beta = [
        None if codes is None or scale is None else quantization.dequantized(codes, scale, zero)
        for codes, scale, zero in zip(rest[:5], rest[6:11], rest[11:])
    ]
    return embed_layer_norm(
        ids, segment_ids, words, positions, segments, gamma, beta, rest[5], epsilon=epsilon
    )[:2]
