"""onnxruntime's fused products of matrices."""

from e2e.harness import assert_all_match
from e2e.nodes import contrib, drawn, floats

X, BIAS = floats(2, 3, 4), floats(4)


def test_drawn_forms():
    ops = "LinearAttention FusedMatMul TransposeMatMul FusedGemm"
    assert_all_match(drawn([f"com.microsoft.{op}" for op in ops.split()], 4))


def test_rarer_ops():
    assert_all_match([contrib("CDist", floats(3, 4), floats(5, 4), metric="euclidean", dynamic=True)])


def test_ops_that_only_have_a_gpu_kernel():
    weights = floats(4, 4)
    fast_gelu = contrib("FastGelu", X @ weights, BIAS).expected
    assert_all_match([contrib("GemmFastGelu", X, weights, BIAS, expected=fast_gelu)])
