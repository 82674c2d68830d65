"""Mixtures of experts."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_refused, single_node
from e2e.nodes import MICROSOFT, contrib, floats

EXPERTS, WIDTH = 4, 32


def octets(*shape):
    return (floats(*shape) * 128 + 128).astype(np.uint8)


def test_any_routing_fits_the_tiles():
    """All tokens to one expert, ties, and an uneven spread, in one compiled shape."""
    scores = np.concatenate(
        [np.tile(np.float32([0, 0, 3, 0]), [6, 1]), np.zeros([2, 4], np.float32), floats(3, 4)]
    )
    weights = floats(4, 6, 2), floats(4, 6), floats(4, 2, 3)
    options = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 0.5}
    assert_all_match([contrib("MoE", floats(11, 2), scores, *weights, dynamic={0: [None, 2]}, **options)])


def test_zero_points_on_one_layer(monkeypatch):
    monkeypatch.setenv(
        "ORT_USE_MLAS_Q4_GEMM_MOE", "0"
    )  # Else it quantises the other layer again, with a loss.
    layer = octets(2, 8, 4), floats(2, 8) / 8, None
    inputs = floats(3, 8), floats(3, 2), *layer, *layer, None, None, None, None, octets(2, 4)
    assert_all_match([contrib("QMoE", *inputs, activation_type="silu")])


def test_a_decoder_verifies(tmp_path):
    """One layer as the GenAI builder writes it, with a cache and any number of tokens."""
    cache = "float[1,1,{},16]"
    model = as_model(
        f"""decoder (int64[1,s] ids, {cache.format("p")} past_key, {cache.format("p")} past_value, int64[1,t] mask)
        => (float[1,s,10] logits, {cache.format("t")} key, {cache.format("t")} value)
        <int64[1] one = {{1}}, int64[2] by_token = {{-1, {EXPERTS}}}> {{
            h = Gather(words, ids)
            normed = SimplifiedLayerNormalization<axis=-1, epsilon=1e-5>(h, gain)
            qkv = com.microsoft.MatMulNBits<K=32, N=64, bits=4, block_size=32>(normed, qkv_codes, qkv_scales)
            count = ReduceSum<keepdims=0>(mask, one)
            total = Cast<to=6>(count)
            before = Sub(count, one)
            last = Cast<to=6>(before)
            seen, key, value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
                qkv, , , past_key, past_value, last, total)
            x, , , sum = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>(h, seen, gain)
            routes = MatMul(x, router)
            scores = Reshape(routes, by_token)
            mixed = com.microsoft.QMoE<k=2, block_size=16, normalize_routing_weights=1, activation_type="swiglu",
                swiglu_fusion=1, activation_alpha=1.702, activation_beta=1.0, swiglu_limit=7.0>(
                x, scores, up, up_scales, up_bias, down, down_scales)
            out = Add(sum, mixed)
            logits = MatMul(out, head) }}"""
    )
    weights = {
        "words": floats(10, WIDTH),
        "gain": floats(WIDTH),
        "qkv_codes": octets(64, 1, 16),
        "qkv_scales": floats(64) / 8,
        "router": floats(WIDTH, EXPERTS),
        "up": octets(EXPERTS, 96, 16),
        "up_scales": floats(EXPERTS, 96, 2) / 8,
        "up_bias": floats(EXPERTS, 96),
        "down": octets(EXPERTS, WIDTH, 24),
        "down_scales": floats(EXPERTS, WIDTH, 3) / 8,
        "head": floats(WIDTH, 10),
    }
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, tmp_path / "decoder.onnx")
    empty = np.zeros([1, 1, 0, 16], np.float32)
    feeds = {
        "ids": np.int64([[3, 1, 4, 1, 5]]),
        "past_key": empty,
        "past_value": empty,
        "mask": np.ones([1, 5], np.int64),
    }
    result = tmpatch.verify(tmp_path / "decoder.onnx", feeds)
    assert result.status == "right", result


@pytest.mark.parametrize(
    ("more", "attributes", "cause"),
    [
        ([None, octets(2, 8, 4), floats(2, 8)], {}, "a third layer"),
        ([], {"activation_type": "swiglu", "swiglu_fusion": 2}, "swiglu_fusion=2"),
        ([], {"quant_type": "fp4"}, "4- or 8-bit floats"),
        ([], {"weights_prepacked": 1}, "laid out for one GPU"),
        ([], {"k": 3}, "k is larger"),
    ],
)
def test_refusals(more, attributes, cause):
    layer = octets(2, 8, 4), floats(2, 8)
    inputs = [floats(3, 8), floats(3, 2), *layer, None, *layer, *more]
    assert_refused(single_node("QMoE", inputs, **attributes, **MICROSOFT)[0], cause)
