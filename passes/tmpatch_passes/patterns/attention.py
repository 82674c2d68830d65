"""Attention: softmax(where(visible, q @ kᵀ · scale, fill) + bias) @ v.

The standard's Attention will not do as the result. It gives zeros for a query that sees no key, where this
gives NaN, or the mean of the values; and its mask does not hide a score that is NaN.
"""

from __future__ import annotations

import math

from tmpatch import Match, Tensor, Term, match, ops, pattern
from tmpatch_passes.patterns.common import number, only_if


def _attention(
    q: Term,
    keys: Term,
    v: Term,
    q_scale: Term,
    k_scale: Term,
    scale: Term,
    divisor: Term,
    visible: Term,
    hidden: Term,
    fill: Term,
    bias: Term,
) -> Term:
    scores = (q * q_scale | q) @ (keys * k_scale | keys)
    scores = scores * scale | scores / divisor | scores
    scores = match.Where(visible, scores, fill) | match.Where(hidden, fill, scores) | scores
    weights = match.Softmax(scores + bias | scores)
    # PyTorch gives no weight to any key of a query that sees none.
    return (match.Where(match.IsNaN(weights), 0, weights) | weights) @ v


@pattern(_attention, flag="fuse-attention", optional=True)
def fuse_attention(
    q: Tensor,
    keys: Tensor,
    v: Tensor,
    q_scale: Tensor | None,
    k_scale: Tensor | None,
    scale: Tensor | None,
    divisor: Tensor | None,
    visible: Tensor | None,
    hidden: Tensor | None,
    fill: Tensor | None,
    bias: Tensor | None,
    *,
    axis: int,
    matched: Match,
) -> Tensor:
    """tmpatch.ScaledDotProductAttention, from MatMul, Softmax and MatMul"""
    scores = matched["Softmax"].inputs[0]
    only_if(min(q.rank, keys.rank, v.rank) >= 2, "an operand is a vector")
    only_if(scores.axis(axis) == scores.rank - 1, "the softmax is not over the keys")
    factor = math.prod(number(each) for each in (q_scale, k_scale, scale) if each is not None)
    only_if(divisor is None or number(divisor), "it divides by 0")
    factor /= 1 if divisor is None else number(divisor)
    only_if(2.0**-32 < abs(factor) < 2.0**32, "the scale could overflow or vanish")
    return ops.onnx(
        "ScaledDotProductAttention",
        *(q, keys, v, bias, visible if hidden is None else ~hidden, fill),
        domain="tmpatch",
        scale=float(factor),
        zero_nan_weights=int("IsNaN" in matched),
    )
