"""What the predicates and faults of several families share."""

from __future__ import annotations

from collections.abc import Iterable

from tmpatch import Size, Tensor, ops

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"

NO_CONVERTER = "stock has no converter"

WIDE_FLOATS = (ops.F32, ops.F64)
WIDE_TYPES = (*WIDE_FLOATS, ops.I32, ops.I64)


def broadcasts_statically(*operands: Tensor | None) -> bool:
    """Whether the types alone show how these broadcast. Stock never stretches a dynamic dim that is 1."""
    shapes = [x.shape for x in operands if x is not None]
    shape = ops.broadcast_shapes(*shapes)
    return not any(ops.broadcasts_at_run_time(each, shape) for each in shapes)


def are_constant(*operands: Tensor | None) -> bool:
    return all(x is None or x.is_constant for x in operands)


def are_static(sizes: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)
