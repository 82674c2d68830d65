"""Attention and MultiHeadAttention, as onnxruntime's transformer optimiser writes them."""

from __future__ import annotations

from tmpatch.diagnose.sweep import Draw, recipe
from tmpatch_passes.recipes.lib.attention import Floats, padding_mask
from tmpatch_passes.recipes.lib.contrib import CONTRIB


@recipe("Attention", **CONTRIB)
def projected_attention(d: Draw) -> None:
    floats = Floats(d)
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
    floats = Floats(d)
    batch, heads, queries, keys, width = d.integers(5, 1, 3)
    is_split, causal = d.chance(0.2), d.flag()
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
