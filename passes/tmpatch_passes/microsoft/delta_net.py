"""GatedDeltaNet: linear attention with its gates fused in, as the GenAI builder writes it for Qwen."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Size, Tensor, Unsupported, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.checks import check_rank, choice, required
from tmpatch_passes.lib.linear_attention import recurrence

rules = RuleSet("decompose-microsoft-delta-net", "GatedDeltaNet", "com.microsoft")

_NORM_EPSILON = 1e-12


@rules.rule("GatedDeltaNet", 1)
def gated_delta_net(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    offsets: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    state: Tensor | None = None,
    a_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    capture_count: Tensor | None = None,
    is_capturing: Tensor | None = None,
    *,
    update_rule: str = "gated_delta",
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: str = "none",
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    chunk_size: int = 64,
    state_update_capacity: int = 0,
) -> list[Tensor]:
    """Tokens come before heads, and a state has a row for each feature of the values. `chunk_size` is a tuning hint."""
    if offsets is not None or capture_count is not None or state_update_capacity:
        raise Unsupported("cu_seqlens and state updates serve paged attention; build the model without it")
    if state is not None:
        check_rank(state, "initial_state", 4)
    q, k, v = _unpacked(query, key, value, state)
    tokens, count, width = q.shape[:-2], v.shape[-2], q.shape[-1]
    batch = (
        tokens[0] if len(tokens) == 2 else required(state, "for a flat run of tokens, initial_state").shape[0]
    )
    steps = tokens[1] if len(tokens) == 2 else heads.share(tokens[0], batch, "batch entries")

    def by_entry(x: Tensor) -> Tensor:
        rest = x.shape[len(tokens) :]
        return ops.with_shape(x.widen(), [*tokens, *rest]).reshape([batch, steps, *rest])

    q, k, v = (by_entry(x).transpose([0, 2, 1, 3]) for x in (q, ops.with_shape(k, q.shape), v))
    if qk_l2_norm:
        q, k = (x * ops.rsqrt((x * x).sum(3, keepdims=True) + _NORM_EPSILON) for x in (q, k))
    if decay is not None:
        check_rank(decay, "decay", len(tokens) + 1, len(tokens) + 2)
        each = width if decay.rank > len(tokens) + 1 else 1
        decay = by_entry(decay).reshape([batch, steps, count, each])
        decay = _gate(decay, gate_activation, a_log, dt_bias, gate_lower_bound)
        decay = decay.reshape([batch, steps, count * each])
    if beta is not None:
        beta = by_entry(beta)
        if choice("beta_activation", beta_activation, "none", "sigmoid") == "sigmoid":
            beta = ops.sigmoid(beta)
    past = None if state is None else state.transpose([0, 1, 3, 2])
    y, last = recurrence(q, k, v, past, decay, beta, update_rule, scale)
    return [y.reshape([*tokens, count, v.shape[3]]).to(query.dtype), last.transpose([0, 1, 3, 2])]


def _unpacked(q: Tensor, k: Tensor | None, v: Tensor | None, state: Tensor | None) -> list[Tensor]:
    """Each ends in [heads, width]. If the query holds all three, the state tells their sizes."""
    if (k is None) != (v is None):
        raise InvalidModel("key goes with value")
    if k is not None and v is not None:
        check_rank(q, "query", 3, 4)
        check_rank(v, "value", q.rank)
        return [q, k, v]
    check_rank(q, "a packed query", 2, 3)
    _, count, v_width, width = required(state, "for a packed query, initial_state").shape
    key_heads = heads.share(q.shape[-1] - count * v_width, 2 * width, "features of queries and keys")
    shapes: list[list[Size]] = [[key_heads, width], [key_heads, width], [count, v_width]]
    parts = heads.split_last(q, [ops.product(shape) for shape in shapes])
    return [part.reshape([*q.shape[:-1], *shape]) for part, shape in zip(parts, shapes)]


def _gate(x: Tensor, kind: str, a_log: Tensor | None, bias: Tensor | None, lowest: float) -> Tensor:
    """The logarithm of the decay, for `x` that ends in [heads, 1 or width]."""
    if choice("gate_activation", kind, "none", "softplus", "qwen", "sigmoid", "kda") == "none":
        return x
    count, bias = x.shape[2], required(bias, "dt_bias")
    rate = ops.exp(ops.with_shape(required(a_log, "a_log"), [count]))[:, None]
    x = x + heads.fitted(bias.reshape([count, heads.share(bias.size, count, "heads")]), x.shape)
    if kind in ("sigmoid", "kda"):
        return lowest * ops.sigmoid(rate * x)
    softplus: Tensor = ops.onnx("Softplus", x)
    return -rate * softplus
