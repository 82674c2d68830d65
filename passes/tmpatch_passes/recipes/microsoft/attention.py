"""The attention ops that onnxruntime's transformer optimiser writes."""

from __future__ import annotations

import math

import numpy as np

from tmpatch.testing import Draw, recipe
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


@recipe("DecoderMaskedMultiHeadAttention", **CONTRIB)
def decoder_masked_attention(d: Draw) -> None:
    floats, (batch, beams, heads, width) = Floats(d), d.integers(4, 1, 3)
    rows, is_cross, past = batch * beams, d.chance(0.3), d.integer(0, 3)
    capacity, has_beams = past + d.integer(1, 3), not is_cross and d.chance()
    mask = d.values([rows, past + 1], np.int32, 0, 1)
    mask[:, 0] = 1
    d.results(
        floats(rows, 1, heads * width),
        *(floats(rows, heads, past + 1, width) if is_cross else floats(rows, 1, heads * width) for _ in "kv"),
        d.maybe(mask),
        None if is_cross else d.maybe(floats(d.pick(1, rows), heads, 1, past + 1)),
        *(None if is_cross else floats(rows, heads, capacity, width) for _ in "kv"),
        None if is_cross else d.parameter(np.array([past], np.int32)),
        d.parameter(np.array([beams], np.int32)) if has_beams else None,
        d.values([batch, beams, capacity], np.int32, 0, beams - 1) if has_beams else None,
        d.maybe(floats(3 * heads * width)),
        outputs=1 if is_cross else 3,
        num_heads=heads,
        scale=d.maybe(0.4),
        mask_filter_value=d.pick(None, -2.0),
        past_present_share_buffer=int(not is_cross),
    )


@recipe("RelativePositionBias", **CONTRIB)
def relative_position_bias(d: Draw) -> None:
    """onnxruntime has it only for GPUs. No distance here lies on the boundary of a far bucket."""
    buckets, heads, length, both_ways = d.pick(8, 12), d.integer(1, 3), d.integer(1, 16), d.flag()
    table, farthest = Floats(d)(heads, buckets), d.pick(11, 13)
    size = d.parameter(np.full(d.pick([], [1]), length, np.int64))
    d.node(
        d.parameter(table.reshape([buckets, heads])),
        size,
        size,
        max_distance=farthest,
        is_bidirectional=both_ways,
    )
    side = buckets // 2 if both_ways else buckets
    near = side // 2

    def bucket(ahead: int) -> int:
        distance = abs(ahead) if both_ways else max(-ahead, 0)
        if distance >= near:
            distance = min(near + int(math.log(distance / near, farthest / near) * (side - near)), side - 1)
        return distance + (side if both_ways and ahead > 0 else 0)

    d.expect(table[None, :, np.array([[bucket(k - q) for k in range(length)] for q in range(length)])])
