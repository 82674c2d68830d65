"""The standard's softmax attention, and rotary embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import Draw, Value, recipe, type_code


@recipe("Attention")
def attention(d: Draw) -> None:
    dtype = d.dtype()
    batch, kv_heads, group = d.integers(3, 1, 2)
    queries, keys, width, v_width = d.integers(4, 1, 4)
    heads, packed = kv_heads * group, d.chance(0.4)
    past = d.integer(1, 3) if d.chance(0.35) else 0

    def tensor(count: int, length: int, size: int) -> np.ndarray:
        return d.values(
            [batch, length, count * size] if packed else [batch, count, length, size], dtype, -1.5, 1.5
        )

    total = keys + past
    columns = d.integer(2, total) if d.version >= 24 and total > 1 and d.chance(0.15) else total
    mask_shape = [*d.pick([], [d.pick(1, heads)], [d.pick(1, batch), d.pick(1, heads)]), queries, columns]
    mask = d.pick(None, d.values(mask_shape, bool), d.sprinkle(d.values(mask_shape, dtype), [0, -np.inf]))
    if mask is not None and d.chance(0.8):
        mask[..., 0] = 1  # Most rows can attend to something.
    cache = [
        d.values([batch, kv_heads, past, size], dtype, -1.5, 1.5) if past else None
        for size in (width, v_width)
    ]
    lengths = d.maybe(d.values([batch], np.int64, 1, min(keys, columns)), 0 if past else 0.25)
    scores, softcap = d.chance(0.3), d.maybe(1.5, 0.3)
    # The oracles differ on whether the raw scores are capped.
    stage = d.pick(1, 2, 3) if softcap else d.pick(None, 0, 1, 2, 3)
    d.results(
        tensor(heads, queries, width),
        tensor(kv_heads, keys, width),
        tensor(kv_heads, keys, v_width),
        mask,
        *cache,
        nonpad_kv_seqlen=lengths,
        outputs=[True, past > 0, past > 0, scores],
        is_causal=d.flag(),
        q_num_heads=heads if packed else None,
        kv_num_heads=kv_heads if packed else None,
        scale=d.maybe(0.4),
        softcap=softcap,
        qk_matmul_output_mode=stage if scores else None,
        softmax_precision=d.maybe(11 if dtype == np.float64 else 1, 0.2),
        left_window_size=d.maybe(d.integer(-1, 2), 0.4),
        right_window_size=d.maybe(d.integer(-1, 2), 0.3),
    )


@recipe("FlexAttention", domain="ai.onnx.preview")
def flex_attention(d: Draw) -> None:
    dtype = d.dtype()
    batch, kv_heads, group = d.integers(3, 1, 2)
    queries, keys, width, v_width = d.integers(4, 1, 4)
    inner = np.float64 if dtype == np.float64 else np.float32
    scores = [(inner, [batch, kv_heads * group, queries, keys])]

    def modify(x: Value) -> list[Value]:
        return [
            d.node(x, op="Tanh") if d.chance() else d.node(x, d.constant(inner(0.5)), op=d.pick("Mul", "Add"))
        ]

    named: dict[str, Any] = {
        name: d.body(modify, scores, scores) for name in ("score_mod", "prob_mod") if d.chance()
    }
    shapes = [kv_heads * group, queries, width], [kv_heads, keys, width], [kv_heads, keys, v_width]
    d.node(
        *(d.values([batch, *shape], dtype, -1.5, 1.5) for shape in shapes),
        scale=d.maybe(0.4),
        softmax_precision=d.maybe(type_code(inner), 0.3),
        **named,
    )


@recipe("RotaryEmbedding")
def rotary_embedding(d: Draw) -> None:
    dtype = d.dtype()
    batch, heads, steps, half = d.integers(4, 1, 3)
    packed, rotated = d.chance(), d.maybe(2 * d.integer(1, half), 0.4)
    x = d.values([batch, steps, heads * 2 * half] if packed else [batch, heads, steps, 2 * half], dtype)
    positions = d.maybe(d.values([batch, steps], np.int64, 0, 4))
    cache = [*([batch, steps] if positions is None else [5]), (rotated or 2 * half) // 2]
    d.node(
        x,
        d.values(cache, dtype, -1, 1),
        d.values(cache, dtype, -1, 1),
        positions,
        interleaved=d.flag(),
        num_heads=heads if packed else None,
        rotary_embedding_dim=rotated,
    )
