"""onnxruntime's attention ops, against onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

import tmpatch
from e2e.harness import as_model, assert_all_match, assert_refused, make_case, single_node
from e2e.nodes import MICROSOFT, case, drawn, floats
from tmpatch.pipeline import stock_import, to_bytecode

GQA = "GroupQueryAttention"
TABLES = floats(12, 8), floats(12, 8, seed=1)


def gqa_node(length, ends, capacity, *rest, keys=None, **options):
    """Four query heads and two key heads of width 16. `ends` has each batch entry's tokens, new ones included."""
    batch, keys = len(ends), length if keys is None else keys
    inputs = [
        floats(batch, length, 64),
        *(floats(batch, keys, 32, seed=seed) for seed in (0, 1)),
        *(None if capacity is None else floats(batch, 2, capacity, 16, seed=seed) for seed in (0, 1)),
        np.array(ends, np.int32) - 1,
        np.array(max(ends), np.int32),
    ]
    options = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2, **MICROSOFT, **options}
    return single_node(GQA, [*inputs, *rest], **options)


def gqa(*arguments, **options):
    return make_case(*gqa_node(*arguments, **options))


def genai_steps():
    """A prompt with an empty cache, then a token, with the dims that the GenAI builder names."""
    tokens = {position: ["batch", "length", width] for position, width in enumerate((64, 32, 32))}
    dims = {**tokens, 3: ["batch", 2, "past", 16], 4: ["batch", 2, "past", 16], 5: ["batch"]}
    options = {"dynamic": dims, "constants": (7, 8), "do_rotary": 1, "local_window_size": -1, "softcap": 0.0}
    return [gqa(3, [3, 3], 0, *TABLES, **options), gqa(1, [4, 4], 3, *TABLES, **options)]


def test_drawn_forms():
    ops = "Attention MultiHeadAttention GroupQueryAttention RotaryEmbedding MRotaryEmbedding LinearAttention"
    assert_all_match(drawn([f"com.microsoft.{op}" for op in ops.split()], 4))


def test_group_query_attention():
    norms = [None] * 7 + [floats(16), floats(16, seed=1)]
    assert_all_match(
        [
            *genai_steps(),
            gqa(3, [3, 2], None, *TABLES, do_rotary=1),
            gqa(3, [3], None, *TABLES, np.array([[4, 2, 7]]), do_rotary=1),
            gqa(2, [5], 3, outputs=4, qk_output=1),
            gqa(1, [3, 3], 3, keys=0),
            gqa(1, [7], 4, sliding_window_cache=1, local_window_size=4),
            gqa(3, [9], 4, *TABLES, do_rotary=1, sliding_window_cache=1, local_window_size=4),
            gqa(2, [5, 4], 3, *[None] * 9, np.array([2, 2], np.int32)),
            _normalised_by_hand(norms),
        ]
    )


def _normalised_by_hand(norms):
    """The CPU kernel takes no norm weights, so it is given queries and keys that have had them."""
    model, feeds = gqa_node(2, [5], 3, *norms)
    plain, plain_feeds = gqa_node(2, [5], 3)
    for name, weight in zip(("x0", "x1"), norms[-2:]):
        x = feeds[name].reshape(1, 2, -1, 16)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight
        plain_feeds[name] = x.reshape(feeds[name].shape)
    return make_case(model, feeds, expected=make_case(plain, plain_feeds).expected)


def test_a_generation_under_iree():
    assert_all_match(genai_steps(), backend="iree")


def test_forms_that_the_cpu_kernel_lacks():
    """Packed operands and a shared buffer give what the plain form does."""
    q, k, v = (floats(2, 3, 2, 4, seed=seed) for seed in range(3))
    options = {"num_heads": 2, **MICROSOFT}
    expected = case("MultiHeadAttention", *(x.reshape(2, 3, 8) for x in (q, k, v)), **options).expected

    x, weights, bias, past = floats(1, 2, 4), floats(4, 12), floats(12), floats(2, 1, 2, 3, 2)
    y, present = case("Attention", x, weights, bias, None, past, outputs=2, **options).expected

    def buffer(cache):
        return np.pad(cache, [(0, 0)] * 3 + [(0, 6 - cache.shape[3]), (0, 0)])

    shared = x, weights, bias, None, buffer(past), None, np.array([3], np.int32)
    assert_all_match(
        [
            case("MultiHeadAttention", np.stack([q, k, v], 3), expected=expected, **options),
            case("MultiHeadAttention", q.reshape(2, 3, 8), np.stack([k, v], 3), expected=expected, **options),
            case(
                "Attention",
                *shared,
                outputs=2,
                past_present_share_buffer=1,
                expected=[y, buffer(present)],
                **options,
            ),
        ]
    )


def _by_stocks_importer(each):
    """With both domains in reach, so that only a node's form tells which op it is."""
    del each.model.opset_import[:]
    for domain, version in (("", 23), ("com.microsoft", 1)):
        each.model.opset_import.add(domain=domain, version=version)
    module = stock_import(each.model)
    assert "onnx.com.microsoft" not in str(module)
    tmpatch.apply(module)
    return replace(each, model=to_bytecode(module))


def _declared(each):
    """Stock's importer needs the types of a contrib op's results."""
    for output, array in zip(each.model.graph.output, each.expected):
        if not output.type.tensor_type.HasField("shape"):
            output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, array.shape))
    return each


def test_a_lost_domain_is_told_by_the_form():
    x, tables, positions = floats(1, 2, 3, 4), [floats(5, 2), floats(5, 2, seed=1)], np.array([[4, 0, 2]])
    cases = [
        case("Attention", floats(1, 3, 4), floats(4, 12), floats(12), num_heads=2, **MICROSOFT),
        case("Attention", x, x, x, opset=23),
        case("RotaryEmbedding", x, positions, *tables, **MICROSOFT),
        case("RotaryEmbedding", x, *tables, positions, opset=23),
        case("RotaryEmbedding", x, *tables, positions, opset=23, dynamic=True),
        case("Gelu", x, **MICROSOFT),
        gqa(2, [5], 3),
    ]
    assert_all_match(_by_stocks_importer(_declared(each)) for each in cases)


def test_a_lone_modifier_from_stocks_importer_is_refused():
    module = stock_import(
        as_model(
            """g (float[1,1,2,2] q) => (float[1,1,2,2] y) { y = ai.onnx.preview.FlexAttention
                <prob_mod = m (float[1,1,2,2] s) => (float[1,1,2,2] t) { t = Tanh(s) }>(q, q, q) }""",
            {"ai.onnx.preview": 1},
        )
    )
    with pytest.raises(tmpatch.TmpatchError, match="did not say which of prob_mod and score_mod"):
        tmpatch.apply(module)


def test_a_quantised_cache_is_refused():
    assert_refused(gqa_node(1, [4], 3, k_quant_type="PER_TENSOR")[0], "its cache is quantised")
