"""onnxruntime's fused normalisations."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import contrib, drawn, floats

X, BIAS = floats(2, 3, 4), floats(4)

IMAGES = floats(2, 4, 3, 5)


def test_drawn_forms():
    assert_all_match(
        drawn(
            [
                "com.microsoft.SkipLayerNormalization",
                "com.microsoft.SkipSimplifiedLayerNormalization",
                "com.microsoft.EmbedLayerNormalization",
                "SimplifiedLayerNormalization",
            ],
            3,
        )
    )


def test_rarer_ops():
    assert_all_match(
        [contrib("GatedRMSNorm", X, floats(2), floats(2, 3, 4, seed=1), dynamic={0: [None, None, 4]})]
    )


def test_ops_that_only_have_a_gpu_kernel():
    def group_norm(x):
        groups = x.reshape(2, 2, -1)
        groups = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
        return groups.reshape(x.shape) * gamma[:, None, None] + BIAS[:, None, None]

    def last(x):
        return np.ascontiguousarray(np.moveaxis(x, 1, 3))

    gamma, skip = floats(4, seed=1), floats(2, 4)
    total = IMAGES + skip[:, :, None, None]
    silu = group_norm(IMAGES) / (1 + np.exp(-group_norm(IMAGES)))
    with_skip = [last(group_norm(total)), last(total)]
    assert_all_match(
        [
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
