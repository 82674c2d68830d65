"""LinearAttention."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe


@recipe("LinearAttention")
def linear_attention(d: Draw) -> None:
    dtype = d.dtype()
    batch, kv_heads, group = d.integers(3, 1, 2)
    steps, width, v_width = d.integers(3, 1, 3)
    more_values = d.has("v_num_heads") and d.chance(0.4)
    q_heads, v_heads = (kv_heads, kv_heads * group) if more_values else (kv_heads * group, kv_heads)
    rule = d.pick(None, "linear", "gated", "delta", "gated_delta")

    def tensor(size: int, low: float = -1, high: float = 1) -> np.ndarray:
        return d.values([batch, steps, size], dtype, low, high)

    d.results(
        tensor(q_heads * width),
        tensor(kv_heads * width),
        tensor(v_heads * v_width),
        d.maybe(d.values([batch, v_heads, width, v_width], dtype, -1, 1)),
        tensor(v_heads * d.pick(1, width), -1, 0) if "gated" in (rule or "gated") else None,
        tensor(d.pick(1, v_heads), 0, 1) if "delta" in (rule or "delta") else None,
        outputs=[True, True, d.version >= 29 and d.chance(0.4)],
        q_num_heads=q_heads,
        kv_num_heads=kv_heads,
        v_num_heads=v_heads if more_values else None,
        update_rule=rule,
        scale=d.pick(None, 0.0, 0.4),
        chunk_size=d.maybe(2),
    )
