"""onnxruntime's rotary embeddings."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.attention import Floats
from tmpatch_passes.recipes.lib.contrib import CONTRIB


@recipe("RotaryEmbedding MRotaryEmbedding", **CONTRIB)
def rotary_embedding_of_onnxruntime(d: Draw) -> None:
    floats = Floats(d)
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
