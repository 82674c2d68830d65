"""Dynamic reshapes. StableHLO's takes the whole new shape."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import DType, Size, Tensor, ops
from tmpatch.targets import plain
from tmpatch_passes.targets.stablehlo.target import stablehlo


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
