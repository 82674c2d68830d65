"""onnxruntime's own attention ops, and the rotary embeddings that go with them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tmpatch.diagnose.sweep import Draw, recipe
from tmpatch_passes.recipes.contrib import CONTRIB, float_type


class _Floats:
    """Draws operands of one float type."""

    def __init__(self, d: Draw) -> None:
        self._d, self._dtype = d, float_type(d)

    def __call__(self, *shape: int, low: float = -1, high: float = 1) -> np.ndarray:
        return self._d.values(shape, self._dtype, low, high)


def padding_mask(d: Draw, batch: int, queries: int, keys: int) -> np.ndarray | None:
    """Every query keeps a key: after a penalty of 10000, float32 holds only three digits of a score."""
    ends = d.values([batch], np.int32, 1, keys)
    dense = d.values([batch, *d.pick([], [queries]), keys], np.int32, 0, 1)
    dense[..., 0] = 1
    return d.pick(None, dense, dense, ends, np.concatenate([ends, ends // 2]))


@recipe("Attention", **CONTRIB)
def projected_attention(d: Draw) -> None:
    floats = _Floats(d)
    batch, heads, length, features = d.integers(4, 1, 3)
    past, width = d.pick(0, 0, 1, 3), d.integer(1, 4)
    v_width = width if past else d.pick(width, d.integer(1, 4))
    sizes, total = [heads * width, heads * width, heads * v_width], past + length
    mask = padding_mask(d, batch, length, total)
    bias_shape = d.pick(1, batch), d.pick(1, heads), length, total
    has_starts = mask is not None and mask.shape == (2 * batch,)
    d.results(
        floats(batch, length, features),
        floats(features, sum(sizes)),
        floats(sum(sizes)),
        mask,
        floats(2, batch, heads, past, width) if past else None,
        None if past else d.maybe(floats(*bias_shape)),
        outputs=2 if past or (v_width == width and d.chance(0.3)) else 1,
        num_heads=heads,
        unidirectional=None if has_starts else d.flag(),
        qkv_hidden_sizes=sizes if v_width != width else d.maybe(sizes, 0.2),
        scale=d.maybe(0.4),
        mask_filter_value=d.pick(None, None, -2.0, -3.4028235e38),
    )


@recipe("MultiHeadAttention", **CONTRIB)
def multi_head_attention(d: Draw) -> None:
    floats = _Floats(d)
    batch, heads, queries, keys, width = d.integers(5, 1, 3)
    is_split, causal = d.chance(0.2), d.flag()
    keys = queries if causal else keys
    past = 0 if is_split else d.pick(0, 0, 1, 3)
    v_width, total = width if past or is_split else d.pick(width, d.integer(1, 3)), past + keys
    mask = padding_mask(d, batch, queries, total)
    has_starts = mask is not None and mask.shape == (2 * batch,)
    presents = bool(past) or (not is_split and d.chance(0.3))
    d.results(
        floats(batch, queries, heads * width),
        *(
            floats(batch, heads, keys, n) if is_split else floats(batch, keys, heads * n)
            for n in (width, v_width)
        ),
        d.maybe(floats(heads * (2 * width + v_width))),
        None if has_starts else mask,
        d.maybe(floats(d.pick(1, batch), d.pick(1, heads), queries, total)),
        *(floats(batch, heads, past, width) if past else None for _ in "kv"),
        outputs=[True, presents, presents, presents and mask is None and not causal and d.chance()],
        num_heads=heads,
        unidirectional=causal,
        scale=d.maybe(0.4),
        mask_filter_value=d.pick(None, None, -2.0, -3.4028235e38),
    )


@recipe("GroupQueryAttention", **CONTRIB)
def group_query_attention(d: Draw) -> None:
    floats = _Floats(d)
    batch, kv_heads, group = d.integers(3, 1, 2)
    step = d.pick("prompt", "token", "token", "chunk")
    length, past = 1 if step == "token" else d.integer(2, 4), 0 if step == "prompt" else d.integer(1, 4)
    batch = 1 if step == "chunk" else batch
    heads, total, rotary = kv_heads * group, past + length, d.chance()
    width = d.pick(16, 32) if rotary else 8
    ends = np.full(batch, total, np.int32)
    if step == "token":
        ends[1:] = d.integer(2, total)
    # The cache either grows with each step, or has room to spare.
    capacity = d.pick(past, past, total + d.integer(0, 2))
    cache = [floats(batch, kv_heads, capacity, width) for _ in "kv"]
    for entry, end in enumerate(ends):
        cache[0][entry, :, end - length :] = cache[1][entry, :, end - length :] = 0
    parts = [floats(batch, length, count * width) for count in (heads, kv_heads, kv_heads)]
    pairs, causal = d.pick(8, width // 2), d.pick(None, None, None, 1, 0)
    positions = d.values([batch, length], np.int64, 0, 7)
    qk_output = d.pick(None, None, None, 2)
    d.results(
        *(parts if d.chance() else [np.concatenate(parts, 2), None, None]),
        *(cache if past or d.chance() else [None, None]),
        d.input((ends - 1).reshape(d.pick([batch], [batch, 1]))),
        d.parameter(np.full(d.pick([], [1]), total, np.int32)),
        *(floats(12, pairs) if rotary else None for _ in range(2)),
        d.maybe(positions, 0.3 * rotary),
        d.maybe(floats(d.pick(1, batch), d.pick(1, heads), length, total), 0.25),
        d.maybe(floats(heads), 0.2),
        outputs=4 if qk_output else 3,
        num_heads=heads,
        kv_num_heads=kv_heads,
        scale=d.maybe(0.3),
        softcap=d.pick(None, 0.0, 0.7),
        causal=causal,
        local_window_size=None if causal == 0 else d.pick(None, -1, 1, 2, 3),
        do_rotary=int(rotary),
        rotary_interleaved=d.flag(),
        smooth_softmax=d.pick(None, None, 0, 1),
        qk_output=qk_output,
    )


@recipe("RotaryEmbedding MRotaryEmbedding", **CONTRIB)
def rotary_embedding_of_onnxruntime(d: Draw) -> None:
    floats = _Floats(d)
    batch, heads, length, half = d.integers(4, 1, 4)
    features = d.maybe(2 * d.integer(1, half), 0.4)
    pairs = features // 2 if features else half
    positions = d.pick(d.values([batch, length], np.int64, 0, 7), d.values([1], np.int64, 0, 4))
    sections: dict[str, Any] = {}
    if d.op == "MRotaryEmbedding":
        positions = d.values([3, batch, length], np.int64, 0, 7)
        sections = {"mrope_section": [math.ceil((pairs - i) / 3) for i in range(3)], "mrope_layout": d.flag()}
    d.node(
        d.pick(floats(batch, length, heads * 2 * half), floats(batch, heads, length, 2 * half)),
        positions,
        floats(8, pairs),
        floats(8, pairs),
        interleaved=d.flag(),
        num_heads=heads if features or sections else d.pick(None, 0, heads),
        rotary_embedding_dim=features,
        scale=d.maybe(0.5, 0.2),
        **sections,
    )


@recipe("LinearAttention", **CONTRIB)
def linear_attention_of_onnxruntime(d: Draw) -> None:
    floats = _Floats(d)
    batch, k_heads, group = d.integers(3, 1, 2)
    steps, width, v_width = d.integers(3, 1, 3)
    q_heads, v_heads = d.pick((k_heads * group, k_heads), (k_heads, k_heads * group))
    rule = d.pick("linear", "gated", "delta", "gated_delta")
    d.results(
        floats(batch, steps, q_heads * width),
        floats(batch, steps, k_heads * width),
        floats(batch, steps, v_heads * v_width),
        d.maybe(floats(batch, v_heads, width, v_width)),
        floats(batch, steps, v_heads * d.pick(1, width), high=0) if "gated" in rule else None,
        floats(batch, steps, d.pick(1, v_heads), low=0) if "delta" in rule else None,
        outputs=2,
        q_num_heads=q_heads,
        kv_num_heads=v_heads,
        update_rule=rule,
        scale=d.maybe(0.4),
    )
