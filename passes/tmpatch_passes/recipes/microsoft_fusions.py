"""What onnxruntime's optimisers fuse: activations, normalisations, products and convolutions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.diagnose.sweep import Draw, Value, recipe
from tmpatch_passes.recipes.contrib import CONTRIB, float_type


@recipe("Gelu BiasGelu FastGelu QuickGelu", **CONTRIB)
def gelu_family(d: Draw) -> None:
    shape, dtype = d.integers(d.integer(1, 4), 1, 4), float_type(d)
    is_biased = d.op == "BiasGelu" or (d.op == "FastGelu" and d.chance())
    d.node(
        d.values(shape, dtype, -6, 6),
        d.values(shape[-1:], dtype) if is_biased else None,
        alpha=d.pick(None, 1.0, -0.5) if d.op == "QuickGelu" else None,
    )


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


@recipe("FusedMatMul TransposeMatMul", **CONTRIB)
def fused_matmul(d: Draw) -> None:
    (rows, depth, columns), dtype = d.integers(3, 1, 4), float_type(d)
    batch = d.integers(d.integer(0, 2), 1, 3)
    moves_batch = d.op == "FusedMatMul" and bool(batch) and d.chance(0.4)
    operands = []
    flags: dict[str, Any] = {}
    for side, matrix in (("A", [rows, depth]), ("B", [depth, columns])):
        flags[f"trans{side}"] = d.flag()
        first, second = matrix[::-1] if flags[f"trans{side}"] else matrix
        lead = [d.pick(n, n, 1) for n in batch[0 if moves_batch else d.integer(0, len(batch)) :]]
        shape = [*lead, first, second]
        if moves_batch and d.chance(0.7):
            flags[f"transBatch{side}"], shape = 1, [first, *lead, second]
        # Beside a vector, onnxruntime reads a transposed A as if it were not.
        is_vector = not moves_batch and not flags["transA"] and d.chance(0.1)
        operands.append(d.values([depth] if is_vector else shape, dtype))
    d.node(*operands, alpha=d.pick(None, 0.125, -2.0), **flags)


@recipe("FusedGemm", **CONTRIB)
def fused_gemm(d: Draw) -> None:
    (rows, depth, columns), trans_a, trans_b = d.integers(3, 1, 4), d.flag(), d.flag()
    activation, count = d.pick(
        *((name, 0) for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")),
        *((name, 1) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *((name, 2) for name in ("HardSigmoid", "Selu", "ScaledTanh", "ParametricSoftplus")),
    )
    d.node(
        d.values([depth, rows] if trans_a else [rows, depth], np.float32),
        d.values([columns, depth] if trans_b else [depth, columns], np.float32),
        d.maybe(d.values(d.pick([], [columns], [rows, 1], [rows, columns]), np.float32)),
        transA=trans_a,
        transB=trans_b,
        alpha=d.maybe(0.5),
        beta=d.maybe(-1.5),
        activation=activation,
        activation_alpha=0.3 if count else None,
        activation_beta=0.6 if count == 2 and activation != "Selu" else None,
        activation_gamma=1.2 if activation == "Selu" else None,
    )


@recipe("FusedConv", **CONTRIB)
def fused_conv(d: Draw) -> None:
    rank, (batch, group, inner, outer) = d.integer(1, 3), d.integers(4, 1, 2)
    kernel, strides, pads = d.integers(rank, 1, 3), d.integers(rank, 1, 2), d.integers(2 * rank, 0, 1)
    sizes, same = d.integers(rank, 3, 5), d.pick(None, None, "SAME_UPPER", "SAME_LOWER")
    counts = [
        (n - 1 if same else n + pads[i] + pads[rank + i] - k) // stride + 1
        for i, (n, k, stride) in enumerate(zip(sizes, kernel, strides))
    ]
    activation, parameters = d.pick(
        *((name, None) for name in ("Relu", "Tanh", "Sigmoid")),
        ("LeakyRelu", [0.1]),
        ("Clip", [-0.5, 6.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    d.node(
        d.values([batch, group * inner, *sizes], np.float32, -1, 1),
        d.values([group * outer, inner, *kernel], np.float32, -1, 1),
        d.maybe(d.values([group * outer], np.float32)),
        d.maybe(d.values([batch, group * outer, *counts], np.float32), 0.3),
        activation=activation,
        activation_params=parameters,
        auto_pad=same,
        pads=None if same else pads,
        strides=strides,
        group=group,
        kernel_shape=d.maybe(kernel),
    )


@recipe("CausalConvWithState", **CONTRIB)
def causal_conv_of_onnxruntime(d: Draw) -> None:
    batch, channels, length, kernel = d.integers(4, 1, 4)
    dilation, dtype, is_last = d.pick(None, 2), float_type(d), d.flag()

    def signal(samples: int) -> np.ndarray:
        return d.values([batch, samples, channels] if is_last else [batch, channels, samples], dtype, -1, 1)

    d.results(
        signal(length),
        d.values([channels, 1, kernel], dtype, -1, 1),
        d.maybe(d.values([channels], dtype)),
        d.maybe(signal((kernel - 1) * (dilation or 1))),
        outputs=2,
        activation=d.pick(None, "silu"),
        dilation=dilation,
        channels_last=is_last,
    )


@recipe("CDist", **CONTRIB)
def pairwise_distances(d: Draw) -> None:
    """The points are on a grid: for close ones, onnxruntime's rounding errors would outweigh the distance."""
    (rows, others), depth, dtype = d.shape(2, 2), d.integer(1, 5), d.pick(np.float32, np.float64)
    a, b = ((d.values([count, depth], np.int64, -24, 24) / 8).astype(dtype) for count in (rows, others))
    d.node(a, b, metric=d.pick(None, "sqeuclidean", "euclidean", "euclidean"))
