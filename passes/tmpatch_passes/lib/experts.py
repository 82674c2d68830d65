"""Running each token through the few experts that were chosen for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tmpatch import Size, Tensor, ops
from tmpatch_passes.lib.loops import iterate
from tmpatch_passes.lib.quantization import block_count

Expert = Callable[[Tensor, Tensor], Tensor]
"""From rows of tokens and the number of one expert to that expert's results."""


def routed(tokens: Tensor, chosen: Tensor, count: Size, expert: Expert) -> Tensor:
    """For [tokens, width] and [tokens, k] numbers of experts, the results as [tokens, k, width].

    The routes are dealt into tiles of one size, each for one of the `count` experts. So no shape depends on the
    routing, at most half of the work is on padding, and a lone token touches only its own k experts.
    """
    routes, flat = chosen.size, chosen.reshape([chosen.size])
    size = ops.maximum(block_count(routes, count), 1)
    tiles = ops.minimum(routes, (routes + count * (size - 1)) // size)

    takes = ops.equal(flat[:, None], ops.arange(count)).to(ops.I64)
    needed = (takes.sum(0) + (size - 1)) / size
    ends = ops.cumsum(needed, 0)
    slots = (((ends - needed) * size + ops.cumsum(takes, 0) - 1) * takes).sum(1)
    owners = ops.minimum((ends <= ops.arange(tiles)[:, None]).to(ops.I64).sum(1), count - 1)
    sources = ops.scatter(ops.full([tiles * size], 0, ops.I64), slots, ops.arange(routes) / chosen.shape[1])

    def run_tile(i: Size, _: list[Any]) -> tuple[None, list[Any], list[Tensor]]:
        rows = ops.take(tokens, ops.take(sources, ops.arange(size) + i * size))
        return None, [], [ops.with_shape(expert(rows, ops.take(owners, ops.constant(i))), rows.shape)]

    results = iterate(tiles, None, run_tile, [])[1][0].stacked(tiles)
    return ops.gather(results, [(slots / size).reshape(chosen.shape), (slots % size).reshape(chosen.shape)])
