"""SparseAttention. onnxruntime runs it only if each present is bound to its past, so the answer is worked out here."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.attention import Floats
from tmpatch_passes.recipes.lib.contrib import CONTRIB

_BLOCK, _BLOCKS, _WIDTH = 16, 3, 16


def _turned(x: np.ndarray, cos: np.ndarray, sin: np.ndarray, interleaved: int | None) -> np.ndarray:
    first, second = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :8], np.s_[..., 8:])
    y = np.empty_like(x)
    y[first], y[second] = x[first] * cos - x[second] * sin, x[first] * sin + x[second] * cos
    return y


@recipe("SparseAttention", **CONTRIB)
def sparse_attention(d: Draw) -> None:
    floats, (batch, kv_heads, group) = Floats(d), d.integers(3, 1, 2)
    heads, capacity = kv_heads * group, _BLOCK * _BLOCKS
    total = d.integer(1, capacity)
    length, scale, rotary, interleaved = d.pick(1, total), d.maybe(0.4), d.chance(), d.flag()
    layouts = np.tril(d.rng.random([d.pick(1, heads), _BLOCKS, _BLOCKS]) < 0.5) | np.eye(_BLOCKS, dtype=bool)
    starts = np.pad(layouts.sum(2).cumsum(1), [(0, 0), (1, 0)]).astype(np.int32)
    columns = np.full([len(layouts), starts.max()], -1, np.int32)
    for listed, layout in zip(columns, layouts):
        listed[: layout.sum()] = layout.nonzero()[1]
    parts = [floats(batch, length, count * _WIDTH) for count in (heads, kv_heads, kv_heads)]
    cache, tables = (
        [floats(batch, kv_heads, capacity, _WIDTH) for _ in "kv"],
        [floats(capacity, 8) for _ in range(2)],
    )
    d.results(
        *(parts if d.chance() else [np.concatenate(parts, 2), None, None]),
        *(d.input(x) for x in cache),
        starts,
        columns,
        d.parameter(np.array([total], np.int32)),
        np.full(batch, total, np.int32),
        *(tables if rotary else []),
        outputs=3,
        num_heads=heads,
        kv_num_heads=kv_heads,
        sparse_block_size=_BLOCK,
        scale=scale,
        do_rotary=int(rotary),
        rotary_interleaved=interleaved,
    )

    new, real = np.arange(total - length, total), cache[0].dtype
    q, k, v = (x.reshape([batch, length, -1, _WIDTH]).swapaxes(1, 2).astype(np.float64) for x in parts)
    if rotary:
        q, k = (_turned(x, tables[0][new], tables[1][new], interleaved).astype(real) for x in (q, k))
    present = [x.copy() for x in cache]
    present[0][:, :, new], present[1][:, :, new] = k, v
    keys, values = (x[:, :, :total].repeat(group, 1).astype(np.float64) for x in present)
    seen = layouts[np.ix_(np.arange(heads) % len(layouts), new // _BLOCK, np.arange(total) // _BLOCK)]
    powers = np.exp(q @ keys.swapaxes(2, 3) * (scale or _WIDTH**-0.5)) * (
        seen & (np.arange(total) <= new[:, None])
    )
    y = powers / powers.sum(3, keepdims=True) @ values
    d.expect(y.swapaxes(1, 2).reshape([batch, length, -1]).astype(real), *present)
