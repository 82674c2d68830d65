"""LinearAttention."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, InvalidModel, RuleSet, Tensor
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.linear_attention import recurrence

rules = RuleSet("decompose-onnx-linear-attention", "LinearAttention, as a loop over the tokens")


@rules.rule("LinearAttention", (27, 29))
def linear_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    update_rule: str,
    scale: float,
    chunk_size: int,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    """`chunk_size` is a tuning hint without effect on the results."""
    if v_num_heads and q_num_heads != kv_num_heads:
        raise InvalidModel("v_num_heads needs as many query heads as key heads")
    counts = q_num_heads, kv_num_heads, v_num_heads or kv_num_heads
    q, k, v = map(heads.split_heads, (q, k, v), counts)
    if not v_num_heads:
        heads.share(q_num_heads, kv_num_heads, "key heads")
    return recurrence(q, k, v, past, decay, beta, update_rule, scale, len(outputs) > 2 and bool(outputs[2]))
