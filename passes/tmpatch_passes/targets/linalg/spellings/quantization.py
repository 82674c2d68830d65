"""Saturation in one op, which stock lowers with unordered comparisons: NaN is below the lower bound."""

from __future__ import annotations

import numpy as np

from tmpatch import DType, NotApplicable, Tensor, ops
from tmpatch_passes.lib.quantization import nearest_in_range
from tmpatch_passes.targets.linalg.target import linalg

_INT8 = 1  # PyTorch's code for the type


@linalg.spells(nearest_in_range)
def clamped(whole: Tensor, dtype: DType) -> Tensor:
    if whole.known is not None or dtype.bits > 16:
        raise NotApplicable
    low, high = float(dtype.lowest), float(dtype.highest)
    whole = ops.pointwise("clamp", [whole], lambda x: np.fmin(np.fmax(x, low), high), extra=(low, high))
    if dtype is ops.I8:  # `to` goes through int32, which only values out of range need.
        return ops.aten("to.dtype", whole, _INT8, False, False, None, shape=whole.shape, dtype=dtype)
    return whole.to(ops.I32).to(dtype)
