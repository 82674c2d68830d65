"""onnxruntime's fused products of matrices.

Where onnxruntime has no CPU kernel, the answer follows the formula in the op's schema.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.attention import Floats
from tmpatch_passes.recipes.lib.contrib import CONTRIB, float_type


@recipe("LinearAttention", **CONTRIB)
def linear_attention_of_onnxruntime(d: Draw) -> None:
    floats = Floats(d)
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


@recipe("FusedMatMul TransposeMatMul", **CONTRIB)
def fused_matmul(d: Draw) -> None:
    (rows, depth, columns), dtype = d.integers(3, 1, 4), float_type(d)
    batch = d.integers(d.integer(0, 2), 1, 3)
    moves_batch = d.op == "FusedMatMul" and bool(batch) and d.chance(0.4)
    operands = []
    flags: dict[str, Any] = {}
    for side, matrix in (("A", [rows, depth]), ("B", [depth, columns])):
        flags[f"trans{side}"] = d.flag()
        first, second = matrix[::-1] if flags[f"trans{side}"] else matrix
        lead = [d.pick(n, n, 1) for n in batch[0 if moves_batch else d.integer(0, len(batch)) :]]
        shape = [*lead, first, second]
        if moves_batch and d.chance(0.7):
            flags[f"transBatch{side}"], shape = 1, [first, *lead, second]
        # Beside a vector, onnxruntime reads a transposed A as if it were not.
        is_vector = not moves_batch and not flags["transA"] and d.chance(0.1)
        operands.append(d.values([depth] if is_vector else shape, dtype))
    d.node(*operands, alpha=d.pick(None, 0.125, -2.0), **flags)


@recipe("FusedGemm", **CONTRIB)
def fused_gemm(d: Draw) -> None:
    (rows, depth, columns), trans_a, trans_b = d.integers(3, 1, 4), d.flag(), d.flag()
    activation, count = d.pick(
        *((name, 0) for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")),
        *((name, 1) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *((name, 2) for name in ("HardSigmoid", "Selu", "ScaledTanh", "ParametricSoftplus")),
    )
    d.node(
        d.values([depth, rows] if trans_a else [rows, depth], np.float32),
        d.values([columns, depth] if trans_b else [depth, columns], np.float32),
        d.maybe(d.values(d.pick([], [columns], [rows, 1], [rows, columns]), np.float32)),
        transA=trans_a,
        transB=trans_b,
        alpha=d.maybe(0.5),
        beta=d.maybe(-1.5),
        activation=activation,
        activation_alpha=0.3 if count else None,
        activation_beta=0.6 if count == 2 and activation != "Selu" else None,
        activation_gamma=1.2 if activation == "Selu" else None,
    )


@recipe("CDist", **CONTRIB)
def pairwise_distances(d: Draw) -> None:
    """The points are on a grid: for close ones, onnxruntime's rounding errors would outweigh the distance."""
    (rows, others), depth, dtype = d.shape(2, 2), d.integer(1, 5), d.pick(np.float32, np.float64)
    a, b = ((d.values([count, depth], np.int64, -24, 24) / 8).astype(dtype) for count in (rows, others))
    d.node(a, b, metric=d.pick(None, "sqeuclidean", "euclidean", "euclidean"))


@recipe("GemmFastGelu", **CONTRIB)
def gemm_fast_gelu(d: Draw) -> None:
    shape, columns, dtype = d.shape(2, 4), d.integer(1, 4), float_type(d, bfloat16=True)
    x, w = d.values(shape, dtype), d.values([shape[-1], columns], dtype, -1, 1)
    bias = d.maybe(d.values([columns], dtype))
    d.node(x, w, bias)
    z = x.astype(np.float64) @ w.astype(np.float64) + (0 if bias is None else bias)
    d.expect((z * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2).astype(dtype))
