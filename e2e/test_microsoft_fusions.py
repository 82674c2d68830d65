"""onnxruntime's fused float ops, and the experimental ops that it keeps alive."""

import math

import numpy as np

from e2e.harness import assert_all_match, assert_refused, single_node
from e2e.nodes import MICROSOFT, case, drawn, floats

X, BIAS = floats(2, 3, 4), floats(4)
IMAGES = floats(2, 4, 3, 5)


def contrib(op, *inputs, **options):
    return case(op, *inputs, **MICROSOFT, **options)


def gelu(x):
    return (x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2).astype(x.dtype)


def test_drawn_forms():
    ops = """Gelu BiasGelu FastGelu QuickGelu SkipLayerNormalization SkipSimplifiedLayerNormalization
        EmbedLayerNormalization FusedMatMul TransposeMatMul FusedGemm FusedConv CausalConvWithState"""
    assert_all_match(
        drawn(["SimplifiedLayerNormalization", *(f"com.microsoft.{op}" for op in ops.split())], 3)
    )


def test_rarer_ops():
    pixels = (floats(1, 5, 4, 2) * 127).astype(np.int8)
    assert_all_match(
        [
            contrib("ScaledSiLU", X, alpha=0.5, dynamic=True),
            contrib("GatedAdd", X, floats(2, 3, 4, seed=1), floats(2, 3, 1), dynamic=True),
            contrib("LinearAttentionGate", X, BIAS, floats(4, seed=1), X, outputs=2, dynamic=True),
            contrib("GatedRMSNorm", X, floats(2), floats(2, 3, 4, seed=1), dynamic={0: [None, None, 4]}),
            contrib("CDist", floats(3, 4), floats(5, 4), metric="euclidean", dynamic=True),
            contrib("NhwcMaxPool", pixels, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
            contrib("Trilu", X, np.array(1), upper=0),
            contrib("GatherND", X, np.array([[1, 2], [0, 0]], np.int32)),
            contrib("Range", np.array([1], np.int32), np.array([6], np.int32)),
            contrib("GridSample", IMAGES, floats(2, 2, 2, 2) * 2, mode="bicubic", padding_mode="reflection"),
        ]
    )


def test_ops_that_only_have_a_gpu_kernel():
    def group_norm(x):
        groups = x.reshape(2, 2, -1)
        groups = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
        return groups.reshape(x.shape) * gamma[:, None, None] + BIAS[:, None, None]

    def last(x):
        return np.ascontiguousarray(np.moveaxis(x, 1, 3))

    gamma, skip, weights = floats(4, seed=1), floats(2, 4), floats(4, 4)
    total, biased = IMAGES + skip[:, :, None, None], X + BIAS
    silu = group_norm(IMAGES) / (1 + np.exp(-group_norm(IMAGES)))
    fast_gelu = contrib("FastGelu", X @ weights, BIAS).expected
    with_skip = [last(group_norm(total)), last(total)]
    assert_all_match(
        [
            contrib("BiasAdd", X, BIAS, X, expected=biased + X),
            contrib("BiasSplitGelu", X, BIAS, expected=biased[..., :2] * gelu(biased[..., 2:])),
            contrib("GemmFastGelu", X, weights, BIAS, expected=fast_gelu),
            contrib("GroupNorm", IMAGES, gamma, BIAS, groups=2, activation=1, channels_last=0, expected=silu),
            contrib(
                "SkipGroupNorm",
                last(IMAGES),
                gamma,
                BIAS,
                skip,
                groups=2,
                activation=0,
                outputs=2,
                expected=with_skip,
            ),
        ]
    )


def test_experimental_ops():
    def old(op, *inputs, **attributes):
        return case(op, IMAGES, *inputs, opset=9, dynamic={0: [None] * 4}, oracle="onnxruntime", **attributes)

    assert_all_match(
        [
            *(old(op, alpha=2.0, beta=-0.5) for op in ("Affine", "ScaledTanh", "ParametricSoftplus")),
            old("Scale", scale=3.0),
            old("ImageScaler", scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]),
            old("Crop", border=[2, 1, 1, 0]),
            old("Crop", border=[2, 1, 0, 0], scale=[1, 2]),
            old("DynamicSlice", np.array([1, -3]), np.array([9, -1]), np.array([1, 3])),
        ]
    )


def test_an_unknown_activation_is_refused():
    model, _ = single_node("FusedConv", [IMAGES, floats(1, 4, 1, 1)], activation="Mish", **MICROSOFT)
    assert_refused(model, "'Mish' is none of")
