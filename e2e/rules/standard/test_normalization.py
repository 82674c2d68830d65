"""The normalisations, in inference mode."""

import numpy as np

from e2e.harness import assert_all_match, make_case
from e2e.nodes import case, drawn, floats
from e2e.values import f32


def test_drawn_forms():
    kinds = "Batch Instance Group Layer RMS Lp MeanVariance"
    assert_all_match(drawn([f"{kind}Normalization" for kind in kinds.split()], 3))


def test_old_opsets_and_dynamic_dims():
    instance = """g (float[n,2,h,w] x, float[2] s, float[2] b) => (float[n,2,h,w] y)
        { y = InstanceNormalization(x, s, b) }"""
    batch = """g (float[2,2,3] x, float[2] s, float[2] b, float[2] m) => (float[2,2,3] y) <float[2] v = {1, 2}>
        { y = BatchNormalization(x, s, b, m, v) }"""
    x, scale = floats(3, 4, 2), floats(4)
    assert_all_match(
        [
            make_case(instance, dims={"h": 3, "w": 4}, oracle="onnxruntime"),
            make_case(batch, opset=9, oracle="onnxruntime"),
            case("InstanceNormalization", x, scale, scale, dynamic={0: ["n", 4, 2]}),
            case("GroupNormalization", x, scale, scale, num_groups=2, dynamic={0: ["n", 4, 2]}),
            case("LayerNormalization", x[..., 0], scale, dynamic={0: ["n", "c"], 1: ["c"]}),
        ]
    )


def test_zero_norms_tiny_variances_and_long_float16_rows():
    signs, one = np.tile(np.float16([-1, 1]), 2500), np.float16([1])
    assert_all_match(
        [
            case("LpNormalization", f32([0, 0], [3e30, 4e30]), expected=f32([0, 0], [0.6, 0.8])),
            case("MeanVarianceNormalization", f32(0, 1e-5), axes=[0], expected=f32(-1, 1)),
            case("LayerNormalization", signs * 300, np.abs(signs), expected=signs),
            case("InstanceNormalization", signs[None, None] * 300, one, one * 0, expected=signs[None, None]),
        ]
    )
