"""Pools on images whose channels are last."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tmpatch import Size, Tensor, ops

POOLS = {f"{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3)}
_WIDEST_WINDOW = 16


def pool(
    name: str,
    y: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    *others: Any,
    counts: Sequence[Size],
) -> Tensor | None:
    """One axis at a time, as an elementwise op on shifted slices."""
    if any(pads) or max(kernel) > _WIDEST_WINDOW:
        return None
    is_max = name.startswith("max")
    combine: Callable[[Tensor, Tensor], Tensor] = ops.maximum if is_max else operator.add
    dilations = others[0] if is_max else [1] * len(kernel)
    for axis, (size, stride, dilation, count) in enumerate(zip(kernel, strides, dilations, counts), 1):
        y = functools.reduce(
            combine, [ops.narrow(y, axis, tap * dilation, count, stride) for tap in range(size)]
        )
    return y if is_max else y / ops.product(kernel)
