"""Dynamic reshapes. StableHLO's takes the whole new shape."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.graph.builder import aten, layout
from tmpatch.graph.declared import parse_type
from tmpatch.graph.trace import Value
from tmpatch_passes.targets.stablehlo.target import stablehlo


@stablehlo.spells("aten.unflatten.int")
def unflatten(x: Tensor, axis: int, sizes: Sequence[Size], *, shape: Sequence[Size], dtype: DType) -> Tensor:
    """Stock turns a view that splits one axis back into this op, so the view also drops an axis."""
    return ops.aten("view", ops.expand_dims(x, axis + 1), list(shape), shape=shape, dtype=dtype)


@stablehlo.spells(layout.cast_value)
def cast_value(value: Value, type: str) -> Value:
    """Stock has no lowering of a cast that says more about a shape."""
    old, new = parse_type(value.type).shape or (), parse_type(type).shape or ()
    if new.count(None) >= old.count(None):
        raise NotApplicable
    return aten.scalar_op("broadcast_to", value, [-1 if size is None else size for size in new], type=type)
