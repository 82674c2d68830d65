"""What the spellings share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tmpatch import DType, Size, Tensor
from tmpatch.graph.builder import aten
from tmpatch.graph.builder.tensor import type_text


def plain(name: str, *args: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
    """As `ops.aten`, but never spelt in another way: for a spelling that needs its own op."""
    return Tensor(tuple(shape), dtype, aten.scalar_op(name, *args, type=type_text(shape, dtype)))
