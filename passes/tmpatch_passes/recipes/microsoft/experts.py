"""Mixtures of experts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tmpatch.testing import Draw, Value, recipe
from tmpatch_passes.recipes.lib.attention import Floats
from tmpatch_passes.recipes.lib.contrib import CONTRIB


def _attributes(d: Draw, experts: int) -> dict[str, Any]:
    kind, k = d.pick(None, "relu", "gelu", "silu", "identity", *["swiglu"] * 4), d.integer(1, experts)
    return {
        "k": d.maybe(1) if k == 1 else k,
        "normalize_routing_weights": d.flag(),
        "use_sparse_mixer": d.flag() if k == 2 else None,
        "activation_type": kind,
        "swiglu_fusion": 1 if kind == "swiglu" else d.maybe(0),
        "activation_alpha": d.maybe(1.702),
        "activation_beta": d.maybe(1.0),
        "swiglu_limit": d.maybe(0.4),
    }


@recipe("MoE", **CONTRIB)
def moe(d: Draw) -> None:
    floats, (experts, width, inner) = Floats(d), d.integers(3, 1, 5)
    tokens, attributes = d.shape(1, 2, empty=False), _attributes(d, experts)
    rows = inner * (2 if attributes["activation_type"] == "swiglu" else 1)
    # Older models state the last two sizes of the weights the other way round.
    order = -1 if width != inner and d.chance(0.2) else 1
    d.node(
        floats(*tokens, width),
        floats(math.prod(tokens), experts),
        floats(experts, *[rows, width][::order]),
        d.maybe(floats(experts, rows)),
        floats(experts, *[width, inner][::order]),
        d.maybe(floats(experts, width)),
        **attributes,
    )


@recipe("QMoE", **CONTRIB)
def quantized_moe(d: Draw) -> None:
    floats, experts, bits = Floats(d), d.integer(1, 5), d.pick(2, 4, 4, 8)
    # With 2 bits and larger blocks, onnxruntime may take a kernel that is only near.
    block = d.pick(0, 16, 16 if bits == 2 else 32)
    width, inner = (d.pick(2 * block, 3 * block, 2 * block + 8) if block else d.pick(8, 24) for _ in range(2))
    tokens, attributes, real = d.shape(1, 2, empty=False), _attributes(d, experts), floats().dtype
    store = d.pick(d.constant, d.constant, lambda array: d.input(array, static=True))

    # If only one layer has zero points, onnxruntime may quantise the other's weights again, with a loss.
    has_zeros = d.chance()

    def octets(*shape: int) -> Value:
        return store(d.rng.integers(0, 256, shape, dtype=np.uint8))

    def layer(rows: int, depth: int) -> list[Any]:
        """The weights, scales, bias and zero points."""
        each = [rows, math.ceil(depth / block)] if block else [rows]
        return [
            octets(experts, rows, depth * bits // 8),
            store((d.rng.uniform(-1, 1, [experts, *each]) / 2**bits).astype(real)),
            d.maybe(floats(experts, rows)),
            octets(experts, *each[:-1], math.ceil(each[-1] * bits / 8)) if has_zeros else None,
        ]

    first = layer(inner * (2 if attributes["activation_type"] == "swiglu" else 1), width)
    second = layer(width, inner)
    d.node(
        d.input(d.rng.uniform(-1, 1, [*tokens, width]).astype(real), static=d.chance(0.3)),
        floats(math.prod(tokens), experts),
        *first[:3],
        *second[:3],
        *[None] * 3,
        first[3],
        second[3],
        None,
        d.maybe(floats(math.prod(tokens), experts, low=0), 0.3),
        expert_weight_bits=d.maybe(4) if bits == 4 else bits,
        block_size=block or None,
        accuracy_level=d.pick(None, 0, 4),
        **attributes,
    )
