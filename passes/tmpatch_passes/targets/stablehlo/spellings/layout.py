"""Reshapes and running totals over dynamic dims."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import plain
from tmpatch_passes.lib.windows import along
from tmpatch_passes.targets.stablehlo.target import stablehlo

_BITS_OF_A_SIZE = 31


@stablehlo.spells("aten.unflatten.int")
def unflatten(x: Tensor, axis: int, sizes: Sequence[Size], *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """Stock turns a view that splits one axis back into this op, so the view also drops an axis."""
    return ops.aten("view", ops.expand_dims(x, axis + 1), list(shape), shape=shape, dtype=dtype)


@stablehlo.spells("tensor_static_info_cast")
def known_sizes(x: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """Stock has no lowering of a cast that says more about a shape."""
    return plain(
        "broadcast_to", x, [n if isinstance(n, int) else -1 for n in shape], shape=shape, dtype=dtype
    )


@stablehlo.spells("aten.cumsum")
def cumsum(x: Tensor, axis: int, _dtype: None, **_: object) -> Tensor:
    return _by_doubling(x, axis, operator.add)


@stablehlo.spells("aten.cumprod")
def cumprod(x: Tensor, axis: int, _dtype: None, **_: object) -> Tensor:
    return _by_doubling(x, axis, operator.mul)


def _by_doubling(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Along a dynamic dim, with a step for each bit that its size can have."""
    if isinstance(x.shape[axis], int):
        raise NotApplicable
    places = ops.arange(x.shape[axis])
    for bit in range(_BITS_OF_A_SIZE):
        earlier = ops.take(x, ops.maximum(places - (1 << bit), 0), axis)
        x = ops.where(along(places < 1 << bit, axis, x.rank), x, combine(x, earlier))
    return x
