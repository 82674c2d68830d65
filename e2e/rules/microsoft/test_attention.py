"""The attention ops that onnxruntime's transformer optimiser writes."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

import tmpatch
from e2e.harness import as_model, assert_all_match, make_case, single_node
from e2e.nodes import MICROSOFT, case, drawn, floats
from e2e.rules.microsoft.test_group_query_attention import gqa
from tmpatch.backends.mlir.pipeline import stock_import, to_bytecode


def test_drawn_forms():
    assert_all_match(drawn(["com.microsoft.Attention", "com.microsoft.MultiHeadAttention"], 4))


def test_the_last_causal_query_sees_every_key():
    q, k, past = floats(1, 2, 4), floats(1, 4, 4), floats(1, 2, 3, 2)
    options = {"num_heads": 2, "unidirectional": 1, **MICROSOFT}
    assert_all_match(
        [
            case("MultiHeadAttention", q, k, k, **options),
            case(
                "MultiHeadAttention",
                q,
                k,
                k,
                None,
                None,
                None,
                past,
                past,
                outputs=3,
                dynamic=True,
                **options,
            ),
        ]
    )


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


def test_a_4d_mask_is_read_at_the_rows_of_this_step():
    x, weights, bias, past = floats(2, 2, 4), floats(4, 12), floats(12), floats(2, 2, 2, 3, 2)
    square = (floats(2, 1, 7, 7) > 0).astype(np.int32) | np.eye(7, dtype=np.int32)
    options = {"num_heads": 2, "outputs": 2, **MICROSOFT}
    expected = case("Attention", x, weights, bias, square[:, 0, 3:5, :5].copy(), past, **options).expected
    assert_all_match(
        [case("Attention", x, weights, bias, square, past, expected=expected, dynamic=True, **options)]
    )


def test_decoder_masked_attention_gives_its_scores():
    inputs = floats(2, 1, 6), floats(2, 2, 4, 3), floats(2, 2, 4, 3, seed=1)
    options = {"outputs": ["y", "", "", "qk"], "num_heads": 2, "output_qk": 1, **MICROSOFT}
    model, feeds = single_node("DecoderMaskedMultiHeadAttention", inputs, **options)
    model.graph.output[1].type.tensor_type.elem_type = TensorProto.FLOAT  # onnxruntime does not infer it.
    assert_all_match([make_case(model, feeds)])


def test_relative_position_bias_has_the_buckets_of_t5():
    """The distances at which each of its 16 buckets for one direction begins."""
    starts = [*range(8), 8, 12, 16, 23, 32, 46, 64, 91]
    ahead = np.arange(140) - np.arange(140)[:, None]
    buckets = np.searchsorted(starts, abs(ahead), "right") - 1 + 16 * (ahead > 0)
    table, length = floats(2, 32), np.int64(140)
    options = {"max_distance": 128, "is_bidirectional": 1, "expected": table[None, :, buckets], **MICROSOFT}
    assert_all_match([case("RelativePositionBias", table.reshape(32, 2), length, length, **options)])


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
