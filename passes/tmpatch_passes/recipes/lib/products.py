"""The shapes of a matrix product."""

from __future__ import annotations

from tmpatch.testing import Draw


def matmul_shapes(d: Draw, *, empty: bool = True) -> tuple[list[int], list[int]]:
    batch = [min(n, 3) for n in d.shape(0, 2, empty=False)] if d.chance() else []
    m, k, n = d.shape(3, 3, empty=empty)
    return [k] if d.chance(0.15) else [*d.broadcastable(batch), m, k], [k] if d.chance(0.15) else [
        *d.broadcastable(batch),
        k,
        n,
    ]
