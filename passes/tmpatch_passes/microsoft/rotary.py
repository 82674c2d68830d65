"""onnxruntime's rotary embeddings."""

from __future__ import annotations

import numpy as np

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib import heads
from tmpatch_passes.lib.checks import check_rank

rules = RuleSet("decompose-microsoft-rotary", "RotaryEmbedding and MRotaryEmbedding", "com.microsoft")


@rules.rule("RotaryEmbedding", 1, name="rotary_embedding_of_onnxruntime")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """In onnxruntime, `scale` has no effect, and `is_packed_batching` only turns a check off."""
    check_rank(x, "input", 3, 4)
    check_rank(positions, "position_ids", 0, 1, 2)
    if not positions.dtype.is_integer:
        raise InvalidModel(f"position_ids must be integers, but is {positions}")
    if positions.rank < 2:
        positions = (ops.with_shape(positions.reshape([positions.size]), [1]) + ops.arange(x.shape[-2]))[None]
    cos, sin = heads.rows_at(cos, positions), heads.rows_at(sin, positions)
    return _rotated(x, cos, sin, num_heads, rotary_embedding_dim, interleaved)


@rules.rule("MRotaryEmbedding", 1)
def multimodal_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: list[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Each pair of features turns by one of a token's three positions: its time, its row or its column."""
    check_rank(x, "input", 3, 4)
    check_rank(positions, "position_ids", 3)
    if len(mrope_section) != 3 or min(mrope_section) < 0 or mrope_layout not in (0, 1):
        raise InvalidModel("mrope_section must be three sizes, and mrope_layout 0 or 1")
    pair = np.arange(sum(mrope_section))
    in_turns = np.where(pair // 3 < np.take(mrope_section, pair % 3), pair % 3, 0)
    stream = ops.constant(in_turns if mrope_layout else np.repeat([0, 1, 2], mrope_section))

    def looked_up(table: Tensor) -> Tensor:
        rows = ops.with_shape(heads.rows_at(table, positions), [3, *positions.shape[1:], len(pair)]).widen()
        return ops.where(stream < 1, rows[0], ops.where(stream < 2, rows[1], rows[2])) * scale

    return _rotated(x, looked_up(cos), looked_up(sin), num_heads, rotary_embedding_dim, interleaved)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, count: int, features: int, interleaved: int) -> Tensor:
    """Unless `features` is given, whole heads turn, and the cache tells how wide a packed head is."""
    sin = ops.with_shape(sin, cos.shape)
    if features:
        cos, sin = (ops.narrow(each, 2, 0, features // 2) for each in (cos, sin))
    elif x.rank == 4 or count:
        width = x.shape[3] if x.rank == 4 else heads.share(x.shape[2], count, "heads")
        cos, sin = (ops.with_shape(each, [*each.shape[:2], width // 2]) for each in (cos, sin))
    implied = (
        None if features or count or x.rank == 4 else heads.share(x.shape[2], 2 * cos.shape[2], "features")
    )
    return heads.rotated_by_token(x, cos, sin, count if implied is None else implied, interleaved)
