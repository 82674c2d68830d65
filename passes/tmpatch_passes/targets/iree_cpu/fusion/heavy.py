"""How a spelling asks for a kernel, which is launched only when the pass knows what surrounds it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmpatch import DType, Size, Tensor, ops
from tmpatch.targets import lazy_constant, once, placeholder
from tmpatch_passes.targets.iree_cpu.fusion.expressions import as_tensor
from tmpatch_passes.targets.iree_cpu.fusion.views import View

KERNEL = "kernel"


@dataclass(frozen=True)
class Heavy:
    launch: Callable[..., Tensor]
    """Takes the expression whose value it must store, then a View for each tensor among the other arguments."""
    is_finished: bool = True
    """Whether that expression may hold elementwise ops on the op's result."""
    takes_expression: bool = False
    """Whether its first operand is an Expression too."""

    def __call__(self, *arguments: Any, shape: Sequence[Size], dtype: DType = ops.F32) -> Tensor:
        return placeholder(KERNEL, self, *arguments, shape=shape, dtype=dtype)


def packed(key: Hashable, load: Callable[[], np.ndarray], size: Size, dtype: DType) -> Tensor:
    """A weight in the order in which a kernel reads it. Ops that share the weight share this too."""
    return Tensor(
        (size,), dtype, once(key, lambda: lazy_constant(lambda: load().reshape(-1), [size], dtype).value)
    )


def dense(x: View) -> Tensor:
    """Its elements in order. A weight is put in that order now."""
    if (load := x.constant()) and x.base is not None:
        return packed(x.key, load, ops.product(x.shape), x.base.dtype.storage)
    return as_tensor(x)
