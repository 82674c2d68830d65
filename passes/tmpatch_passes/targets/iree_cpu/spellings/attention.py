"""Attention. Its scores are an expression on q . k, which the kernel computes as it needs them."""

from __future__ import annotations

import inspect
import math

from tmpatch import NotApplicable, Tensor, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.targets.iree_cpu.fusion.expressions import (
    CannotFuse,
    Expression,
    as_tensor,
    stored,
    with_strides,
)
from tmpatch_passes.targets.iree_cpu.fusion.heavy import Heavy
from tmpatch_passes.targets.iree_cpu.fusion.moves import broadcast, permuted
from tmpatch_passes.targets.iree_cpu.fusion.products import multiply
from tmpatch_passes.targets.iree_cpu.fusion.reductions import per_group
from tmpatch_passes.targets.iree_cpu.fusion.views import View
from tmpatch_passes.targets.iree_cpu.kernels.attention import (
    MOST_TRANSPOSED,
    ROWS_PER_GROUP,
    Heads,
    Sizes,
    attention,
)
from tmpatch_passes.targets.iree_cpu.kernels.elementwise import joined_rows
from tmpatch_passes.targets.iree_cpu.kernels.language import ceil_div
from tmpatch_passes.targets.iree_cpu.kernels.launch import Fixed, TooManyArguments, launch
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine
from tmpatch_passes.targets.iree_cpu.kernels.tiles import Tile
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

_DEEPEST = 256
_TILE_ROWS = 6


@iree_cpu.spells(heads.similarities)
def similarities(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    _require_heads(q, k)
    heads.share(q.shape[1], k.shape[1], "key and value heads")
    scores = Heavy(_similarities)(q.widen(), k.widen(), shape=[*q.shape[:3], k.shape[2]])
    return scores * (1 / math.sqrt(q.shape[3]) if scale is None else scale)  # type: ignore[arg-type]


@iree_cpu.spells(heads.attended)
def attended(scores: Tensor, values: Tensor, sinks: Tensor | None = None) -> tuple[Tensor, Tensor]:
    if sinks is not None and sinks.shape != (scores.shape[1], 1, 1):
        raise NotApplicable
    return _attended(scores, values, sinks, False), inspect.unwrap(heads.attended)(scores, values, sinks)[1]


@iree_cpu.spells("onnx.tmpatch.ScaledDotProductAttention")
def fused_attention(
    q: Tensor,
    transposed_keys: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    visible: Tensor | None = None,
    fill: Tensor | None = None,
    *,
    scale: float,
    zero_nan_weights: int,
) -> Tensor:
    rank, operands = q.rank, (q, transposed_keys, v)
    if rank not in (3, 4) or any(x.rank != rank or x.shape[:-2] != q.shape[:-2] for x in operands):
        raise NotApplicable
    q, transposed_keys, v = (x if rank == 4 else x[None] for x in operands)
    k = ops.with_shape(transposed_keys, [*q.shape[:2], q.shape[3], transposed_keys.shape[3]]).transpose(
        [0, 1, 3, 2]
    )
    scores = similarities(q, k, scale)
    if visible is not None and fill is not None:
        scores = ops.where(visible, scores, fill)
    scores = scores if bias is None else scores + bias
    if scores.shape[:2] != q.shape[:2] or scores.dtype is not ops.F32:
        raise NotApplicable
    y = _attended(scores, v, None, bool(zero_nan_weights))
    return (y if rank == 4 else y[0]).to(q.dtype)


@iree_cpu.spells(heads.joined_rows)
def cache(old: Tensor, new: Tensor, rows: Tensor) -> Tensor:
    if new.dtype not in (ops.F32, ops.F16, ops.I8, ops.U8) or 0 in (*old.shape, *new.shape, *rows.shape):
        raise NotApplicable
    shape = [*new.shape[:2], rows.shape[2], new.shape[3]]
    return Heavy(_joined_rows, is_finished=False)(old, new, rows.to(ops.I64), shape=shape, dtype=new.dtype)


def _require_heads(*operands: Tensor) -> None:
    for x in operands:
        is_shallow = isinstance(x.shape[3], int) and x.shape[3] <= _DEEPEST
        if x.dtype.accumulator is not ops.F32 or 0 in x.shape or not is_shallow:
            raise NotApplicable


def _attended(scores: Tensor, values: Tensor, sinks: Tensor | None, zeroes_nan: bool) -> Tensor:
    """The heads come out side by side, as the next op mostly wants them."""
    _require_heads(values)
    batch, count, queries, keys = scores.shape
    if scores.dtype is not ops.F32 or 0 in scores.shape:
        raise NotApplicable
    heads.share(count, values.shape[1], "key and value heads")
    values = ops.with_shape(values.widen(), [batch, values.shape[1], keys, values.shape[3]])
    heavy = Heavy(_attention, is_finished=False, takes_expression=True)
    return heavy(scores, values, sinks, zeroes_nan, shape=[batch, queries, count, values.shape[3]]).transpose(
        [0, 2, 1, 3]
    )


def _similarities(finish: Expression, q: View, k: View) -> Tensor:
    """For scores that something else needs too."""
    batch, count, keys, depth = k.shape
    rows = q.shape[1] // count * q.shape[2]
    return multiply(
        finish,
        q.reshaped([batch * count, rows, depth]),
        permuted(k, [0, 1, 3, 2]).reshaped([batch * count, depth, keys]),
    )


def _attention(
    finish: Expression, scores: Expression, v: View, sinks: View | None, zeroes_nan: bool
) -> Tensor:
    try:
        return _launch(finish, scores, v, sinks, zeroes_nan)
    except (CannotFuse, TooManyArguments):
        return _launch(finish, Expression.of(View.of(stored(scores))), v, sinks, zeroes_nan)


def _launch(finish: Expression, scores: Expression, v: View, sinks: View | None, zeroes_nan: bool) -> Tensor:
    (batch, count, queries, keys), (_, key_heads, _, value_depth) = scores.shape, v.shape
    formula, q, k, depth = scores.formula(batch * count * queries, keys), None, None, 1
    for pending in scores.pending:
        if (
            pending.launch is not _similarities
            or pending.shape != scores.shape
            or pending.operands[1].shape[1] != key_heads
        ):
            raise CannotFuse
        (q, k), depth = map(_as_heads, pending.operands), pending.operands[0].shape[3]
    lanes, widest = machine().lanes, machine().registers // 8
    tile = Tile(_TILE_ROWS, min(widest, MOST_TRANSPOSED // (ceil_div(depth, lanes) * lanes * lanes)), lanes)
    value_tile = Tile(_TILE_ROWS, min(widest, ceil_div(value_depth, lanes)), lanes)
    size = Sizes(key_heads, count // key_heads, queries, keys, Fixed(depth), Fixed(value_depth))
    groups = batch * key_heads * ceil_div(size.sharing * queries, ROWS_PER_GROUP)
    operands = q, k, _as_heads(v), sinks and as_tensor(sinks)
    return launch(
        attention,
        groups,
        finish.result,
        formula,
        size,
        *operands,
        tile=tile,
        value_tile=value_tile,
        zeroes_nan=zeroes_nan,
    )[0]


def _as_heads(x: View) -> Heads:
    x, strides = with_strides(x, x.shape)
    return Heads(x.base, x.offset, *strides[:3])


def _joined_rows(finish: Expression, old: View, new: View, rows: View) -> Tensor:
    batch, count, tokens, width = finish.shape
    sizes = tokens, old.shape[2], new.shape[2], width, per_group(width)
    operands = map(as_tensor, (old, new, broadcast(rows, [batch, count, tokens])))
    groups = batch * count * ceil_div(tokens, per_group(width))
    return launch(joined_rows, groups, finish.result, *operands, sizes, lanes=machine().lanes)[0]
