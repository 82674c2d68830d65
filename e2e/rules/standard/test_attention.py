"""The standard's softmax attention, and rotary embeddings."""

import numpy as np

from e2e.harness import assert_all_match, assert_matches, assert_refused, make_case, single_node
from e2e.nodes import case, drawn, floats, op_count

Q, K, V = floats(2, 4, 3, 4), floats(2, 2, 5, 4), floats(2, 2, 5, 3)

FLEX = """g (float[1,2,3,4] q, float[1,1,3,4] k) => (float[1,2,3,4] y) {
    y = ai.onnx.preview.FlexAttention<%s>(q, k, k) }"""

MODIFIER = "%s = m (float[1,2,3,3] s) => (float[1,2,3,3] t) { t = Tanh(s) }"


def test_attention():
    blind = np.array([[True] * 5, [False] * 5, [True, False] * 2 + [True]])
    unmasked = case("Attention", Q, K, V, opset=23).expected
    caches = floats(2, 2, 2, 4), floats(2, 2, 2, 3)
    assert_all_match(
        [
            case("Attention", Q, K, V, blind, opset=24, oracle="reference"),
            case("Attention", Q, K, V, floats(3, 7), *caches, opset=23, outputs=3, dynamic=True),
            case("Attention", Q, K, V, floats(3, 4), opset=24, oracle="reference"),
            case("Attention", Q, K, V, None, None, None, np.array([5, 4]), opset=24, is_causal=1),
            # One column serves every key in opset 23, so it moves no weight.
            case("Attention", Q, K, V, floats(3, 1), opset=23, expected=unmasked),
            case("Attention", Q, K, V, floats(3, 1), opset=23, expected=unmasked, dynamic={3: [3, None]}),
            *drawn(["Attention", "RotaryEmbedding"], 4),
        ]
    )


def test_flex_attention_tells_its_modifiers_apart():
    opsets = {"": 26, "ai.onnx.preview": 1}
    modifiers = [[], ["score_mod"], ["prob_mod"], ["score_mod", "prob_mod"]]
    models = [FLEX % ", ".join(["scale = 2.0", *(MODIFIER % name for name in each)]) for each in modifiers]
    assert_all_match(make_case(model, opset=opsets, oracle="reference") for model in models)


def test_causal_attention_of_dynamic_length_under_iree():
    dims = {position: ["batch", 2, "length", 4] for position in range(3)}
    inputs = [floats(2, 2, 5, 4, seed=seed) for seed in range(3)]
    assert_matches(*single_node("Attention", inputs, opset=23, is_causal=1, dynamic=dims), to="iree")


def test_ir_does_not_grow_with_the_sequence():
    def count(length):
        inputs = [floats(1, length, 8)] * 3
        return op_count(
            single_node("Attention", inputs, opset=27, q_num_heads=2, kv_num_heads=2, is_causal=1)[0]
        )

    assert count(64) == count(4096)


def test_heads_must_divide():
    model = """g (float[1,3,2,4] q, float[1,2,2,4] k) => (float[1,3,2,4] y) { y = Attention(q, k, k) }"""
    assert_refused(model, "does not divide evenly", opset=23)
