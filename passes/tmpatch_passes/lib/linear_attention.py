"""Attention as a recurrence over a state of fixed size."""

from __future__ import annotations

from tmpatch import InvalidModel, Size, Tensor, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.checks import check_rank

_UPDATE_RULES = ("linear", "gated", "delta", "gated_delta")


def recurrence(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    update_rule: str,
    scale: float,
    keep_states: bool = False,
) -> list[Tensor]:
    """The output, the last state and, if asked, every state. There is a state for each head of `v`."""
    if update_rule not in _UPDATE_RULES:
        raise InvalidModel(f"update_rule must be one of {', '.join(_UPDATE_RULES)}, not {update_rule!r}")
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise InvalidModel(
            "decay goes with the gated update rules, and beta with the delta ones, and only so"
        )
    dtype, state_dtype = q.dtype, (q if past is None else past).dtype
    count = v.shape[1]
    q = q if (count <= q.shape[1]) is True else _repeated(q, count)
    q, k, v = heads.aligned(q, _repeated(k, count), v)
    batch, _, steps, width = q.shape
    q = heads.scaled(q, scale or None)
    k, v = (ops.with_shape(x.widen(), [batch, count, steps, x.shape[3]]) for x in (k, v))
    if decay is not None:
        decay = heads.fitted(ops.exp(heads.split_heads(decay.widen(), count)), k.shape)
    if beta is not None:
        check_rank(beta, "beta", 3)
        beta = heads.fitted(beta.widen().transpose([0, 2, 1])[..., None], v.shape)

    def step(t: Size, y: Tensor, state: Tensor, *states: Tensor) -> list[Tensor]:
        def now(x: Tensor) -> Tensor:
            return ops.narrow(x, 2, t, 1)

        written = now(v)
        if decay is not None:
            state = state * now(decay).transpose([0, 1, 3, 2])
        if beta is not None:
            written = now(beta) * (written - now(k) @ state)
        state = state + now(k).transpose([0, 1, 3, 2]) * written
        y = ops.update_slice(y, heads.grouped_product(now(q), state), 2, t)
        return [y, state, *(ops.update_slice(each, state[:, None], 1, t) for each in states)]

    shape = [batch, count, width, v.shape[3]]
    carried = [
        ops.full([*q.shape[:3], v.shape[3]], 0, q.dtype),
        ops.full(shape, 0, q.dtype) if past is None else ops.with_shape(past.to(q.dtype), shape),
        *([ops.full([batch, steps, *shape[1:]], 0, q.dtype)] if keep_states else []),
    ]
    y, *states = step(0, *carried) if steps == 1 else ops.for_loop(steps, step, carried)
    return [heads.merge_heads(y).to(dtype), *(each.to(state_dtype) for each in states)]


def _repeated(x: Tensor, count: Size) -> Tensor:
    """Each head as often as it takes to have `count`."""
    batch, given, *rest = x.shape
    times = heads.share(count, given, "query or key heads")
    return ops.broadcast_to(x[:, :, None], [batch, given, times, *rest]).reshape([batch, count, *rest])
