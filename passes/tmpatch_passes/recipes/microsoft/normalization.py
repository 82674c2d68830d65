"""onnxruntime's fused normalisations.

Where onnxruntime has no CPU kernel, the answer follows the formula in the op's schema.
"""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, Value, recipe
from tmpatch_passes.recipes.lib.contrib import CONTRIB, byte_type, float_type, scale_and_zero
from tmpatch_passes.recipes.lib.quantization import codes


@recipe("SkipLayerNormalization SkipSimplifiedLayerNormalization", **CONTRIB)
def skip_normalization(d: Draw) -> None:
    shape, dtype = [*d.integers(d.pick(1, 2, 2), 1, 3), d.integer(3, 6)], float_type(d)
    gamma, beta, bias = (d.values(shape[-1:], dtype) for _ in range(3))
    d.results(
        d.values(shape, dtype),
        d.values(d.pick(shape, shape, shape[-2:], [1, *shape[1:]] if len(shape) == 3 else shape), dtype),
        gamma,
        *([d.maybe(beta)] if d.op == "SkipLayerNormalization" else []),
        d.maybe(bias),
        outputs=[True, *[dtype == np.float32 and d.chance(0.2)] * 2, d.chance()],
        epsilon=d.pick(None, 1e-5, 0.1),
    )


@recipe("SimplifiedLayerNormalization", versions=(14, 21))
def simplified_normalization(d: Draw) -> None:
    shape, dtype = d.integers(d.integer(1, 4), 1, 4), float_type(d)
    axis = d.pick(None, d.axis(len(shape)))
    d.results(
        d.values(shape, dtype),
        d.values(shape[-1 if axis is None else axis :], dtype),
        outputs=[True, dtype == np.float32 and d.chance(0.3)],
        axis=axis,
        epsilon=d.pick(1e-5, 0.1),
        stash_type=d.maybe(1),
    )


@recipe("EmbedLayerNormalization", **CONTRIB)
def embed_normalization(d: Draw) -> None:
    (batch, length), width, dtype, has_segments = (
        d.integers(2, 1, 4),
        d.integer(3, 6),
        float_type(d),
        d.chance(),
    )
    mask = (np.arange(length) < d.values([batch, 1], np.int32, 0, length)).astype(np.int32)

    def weights(*shape: int) -> Value:
        return d.parameter(d.values(shape, dtype))  # onnxruntime needs their sizes.

    d.results(
        d.values([batch, length], np.int32, 0, 6),
        d.values([batch, length], np.int32, 0, 1) if has_segments else None,
        weights(7, width),
        weights(5, width),
        weights(2, width) if has_segments else None,
        weights(width),
        weights(width),
        d.maybe(mask),
        d.maybe(d.values([d.pick(1, batch), length], np.int32, 0, 4)),
        outputs=d.pick(2, 3),
        epsilon=d.pick(1e-12, 0.1),
    )


@recipe("GatedRMSNorm", **CONTRIB)
def gated_rms_norm(d: Draw) -> None:
    width, dtype = d.integer(1, 5), float_type(d, bfloat16=True)
    shape = [*d.shape(0, 3), width * d.integer(1, 3)]
    d.node(
        d.values(shape, dtype),
        d.values([width], dtype),
        d.values(shape, dtype),
        activation=d.pick(None, "silu", "swish", "sigmoid"),
        epsilon=d.pick(None, 1e-6, 0.1),
    )


@recipe("GroupNorm SkipGroupNorm", **CONTRIB)
def group_norm(d: Draw) -> None:
    (batch, groups, each, height, width), dtype = d.integers(5, 1, 3), float_type(d)
    channels, is_last, activation = groups * each, d.flag(), d.pick(0, 1)
    epsilon, weight_type = d.pick(None, 1e-3, 0.1), float_type(d)

    def laid_out(images: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(images, 3, 1) if is_last == 0 else images, dtype)

    def sixteenths(*shape: int) -> np.ndarray:
        """Their sums are exact, so a group of equal values has no rounding error to blow up."""
        return d.rng.integers(-32, 33, shape) / 16

    total = sixteenths(batch, height, width, channels)
    gamma, beta = (d.values([channels], weight_type) for _ in range(2))
    operands: list[np.ndarray] = [laid_out(total), gamma, beta]
    if d.op == "SkipGroupNorm":
        skip = sixteenths(*d.pick(total.shape, (batch, 1, 1, channels)))
        is_matrix = skip.size == batch * channels and d.chance()
        operands.append(laid_out(skip).reshape([batch, channels]) if is_matrix else laid_out(skip))
        total = total + skip
        if d.chance():
            operands.append(sixteenths(channels).astype(dtype))
            total = total + operands[-1]
    count = d.pick(1, 2) if d.op == "SkipGroupNorm" else 1
    d.results(
        *operands, outputs=count, groups=groups, activation=activation, channels_last=is_last, epsilon=epsilon
    )
    grouped = total.reshape([batch, height * width, groups, each])
    deviation = np.sqrt(grouped.var((1, 3), keepdims=True) + (epsilon or 1e-5))
    y = ((grouped - grouped.mean((1, 3), keepdims=True)) / deviation).reshape(total.shape) * gamma + beta
    d.expect(*[laid_out(y / (1 + np.exp(-y)) if activation else y), laid_out(total)][:count])


@recipe("QEmbedLayerNormalization", **CONTRIB)
def quantized_embed_normalization(d: Draw) -> None:
    (batch, length), width, dtype, has_segments = (
        d.integers(2, 1, 4),
        d.integer(3, 6),
        byte_type(d),
        d.chance(),
    )
    shapes = [[7, width], [5, width], [2, width] if has_segments else None, [width], [width]]
    parameters = [scale_and_zero(d, dtype, -7, -6) if shape else (None, None) for shape in shapes]
    mask = (np.arange(length) < d.values([batch, 1], np.int32, 0, length)).astype(np.int32)
    d.results(
        d.values([batch, length], np.int32, 0, 6),
        d.values([batch, length], np.int32, 0, 1) if has_segments else None,
        *(d.parameter(codes(d, shape, dtype)) if shape else None for shape in shapes),
        d.maybe(mask),
        *(scale for scale, _ in parameters),
        *(zero for _, zero in parameters),
        outputs=2,
        epsilon=d.pick(None, 1e-5, 0.1),
    )
