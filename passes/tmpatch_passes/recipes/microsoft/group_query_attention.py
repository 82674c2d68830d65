"""GroupQueryAttention, as onnxruntime's GenAI builder writes it."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.attention import Floats
from tmpatch_passes.recipes.lib.contrib import CONTRIB
from tmpatch_passes.recipes.lib.quantization import codes


# onnxruntime has another kernel for float16, which treats padded rows in its own way.
@recipe("GroupQueryAttention", widen=False, **CONTRIB)
def group_query_attention(d: Draw) -> None:
    floats = Floats(d)
    batch, (kv_heads, group) = d.integer(1, 3), d.integers(2, 1, 2)
    step = d.pick("prompt", "prompt", "token", "token", "chunk")
    length, past = 1 if step == "token" else d.integer(2, 4), 0 if step == "prompt" else d.integer(1, 4)
    batch = 1 if step == "chunk" else batch
    heads, total, rotary = kv_heads * group, past + length, d.chance()
    width = d.pick(16, 32) if rotary else 8
    ends = np.full(batch, total, np.int32)
    if step == "token":
        ends[1:] = d.integer(2, total)
    elif step == "prompt":
        ends[1:] = d.integer(1, total)
    # The cache either grows with each step, or has room to spare.
    capacity = d.pick(past, past, total + d.integer(0, 2))
    # In float16, a rotated key can round to the next code.
    bits = None if rotary and floats().dtype != np.float32 else d.pick(None, None, None, 4, 8)
    kind = bits and d.pick("PER_TENSOR", "PER_CHANNEL")
    cache = [
        codes(d, [batch, kv_heads, capacity, width * bits // 8], np.dtype(np.int8 if bits == 8 else np.uint8))
        if bits
        else floats(batch, kv_heads, capacity, width)
        for _ in "kv"
    ]
    scale_shape = [1, kv_heads, 1, width] if kind == "PER_CHANNEL" else [1]
    for entry, end in enumerate(ends):
        cache[0][entry, :, max(end - length, 0) :] = cache[1][entry, :, max(end - length, 0) :] = 0
    parts = [floats(batch, length, count * width) for count in (heads, kv_heads, kv_heads)]
    pairs, causal = d.pick(8, width // 2), d.pick(None, None, None, 1, 0)
    positions = d.values([batch, length], np.int64, 0, 7)
    qk_output = d.pick(None, None, None, 2)
    d.results(
        *(parts if d.chance() else [np.concatenate(parts, 2), None, None]),
        *(cache if past or bits or d.chance() else [None, None]),
        d.input((ends - 1).reshape(d.pick([batch], [batch, 1]))),
        d.parameter(np.full(d.pick([], [1]), total, np.int32)),
        *(floats(12, pairs) if rotary else None for _ in range(2)),
        d.maybe(positions, 0.3 * rotary),
        d.maybe(floats(d.pick(1, batch), d.pick(1, heads), length, total), 0.25),
        d.maybe(floats(heads), 0.2),
        *(np.float32(d.rng.uniform(1, 3, scale_shape) / 2**bits) if bits else None for _ in "kv"),
        outputs=4 if qk_output else 3,
        num_heads=heads,
        kv_num_heads=kv_heads,
        scale=d.maybe(0.3),
        softcap=d.pick(None, 0.0, 0.7),
        causal=causal,
        local_window_size=None if causal == 0 else d.pick(None, -1, 0, 1, 1, 2, 2, 3),
        do_rotary=int(rotary),
        rotary_interleaved=d.flag(),
        smooth_softmax=d.pick(None, None, 0, 1),
        qk_output=qk_output,
        k_quant_type=kind,
        v_quant_type=kind,
        kv_cache_bit_width=bits,
    )
