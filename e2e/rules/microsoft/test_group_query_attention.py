"""GroupQueryAttention, as onnxruntime's GenAI builder writes it."""

import ml_dtypes
import numpy as np

from e2e.codes import Operands
from e2e.harness import assert_all_match, assert_refused, make_case, single_node
from e2e.nodes import MICROSOFT, drawn, floats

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


def _normalised_by_hand(norms):
    """The CPU kernel takes no norm weights, so it is given queries and keys that have had them."""
    model, feeds = gqa_node(2, [5], 3, *norms)
    plain, plain_feeds = gqa_node(2, [5], 3)
    for name, weight in zip(("x0", "x1"), norms[-2:]):
        x = feeds[name].reshape(1, 2, -1, 16)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight
        plain_feeds[name] = x.reshape(feeds[name].shape)
    return make_case(model, feeds, expected=make_case(plain, plain_feeds).expected)


def test_drawn_forms():
    assert_all_match(drawn(["com.microsoft.GroupQueryAttention"], 4))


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


def test_padded_rows_under_a_local_window():
    """onnxruntime has two kernels, which end a padded row's window at different keys."""
    sink = [None] * 4 + [floats(4)]
    assert_all_match(
        [
            gqa(5, [5, 2], 0, *TABLES, do_rotary=1, local_window_size=2, dynamic=True),
            gqa(5, [5, 2], 0, local_window_size=2, softcap=1.0),
            gqa(5, [5, 2], 0, *sink, local_window_size=2),
            gqa(2, [2], 0, local_window_size=0),
        ]
    )


def test_a_generation_under_iree():
    assert_all_match(genai_steps(), to="iree")


def test_a_float16_cache_of_rotated_keys_in_a_kernel():
    halves = [floats(*shape).astype(np.float16) for shape in [(1, 1, 32)] * 3 + [(1, 2, 3, 16)] * 2]
    inputs = [*halves, np.int32([3]), np.array(4, np.int32), *(each.astype(np.float16) for each in TABLES)]
    options = {"outputs": 3, "num_heads": 2, "kv_num_heads": 2, "do_rotary": 1, **MICROSOFT}
    assert_all_match([single_node(GQA, inputs, **options)], to="iree-cpu")


def quantised(length, ends, capacity, cache_type, bits, kind, dtype=np.float32, **options):
    d, batch = Operands(), len(ends)
    inputs = [
        *(d.floats(batch, length, width, dtype=dtype) for width in (32, 16, 16)),
        *(d.codes(np.uint8, batch, 2, capacity, bits).view(cache_type) for _ in "kv"),
        np.int32(ends) - 1,
        np.array(max(ends), np.int32),
        *[None] * 5,
        *(d.scales(*([1] if kind == "PER_TENSOR" else [1, 2, 1, 8]), near=4 / 2**bits) for _ in "kv"),
    ]
    options |= {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits, **MICROSOFT}
    return single_node(GQA, inputs, outputs=3, num_heads=4, kv_num_heads=2, **options)


def test_a_quantised_cache():
    assert_all_match(
        [
            quantised(1, [4, 4], 3, np.int8, 8, "PER_CHANNEL", dynamic=True),
            quantised(2, [5], 3, np.uint8, 4, "PER_TENSOR"),
            quantised(4, [4, 1], 0, np.int8, 8, "PER_TENSOR", np.float16, local_window_size=2),
        ]
    )


def test_a_cache_of_8_bit_floats_is_refused():
    assert_refused(quantised(1, [4], 3, ml_dtypes.float8_e4m3fn, 8, "PER_TENSOR")[0], "defines only int8")
