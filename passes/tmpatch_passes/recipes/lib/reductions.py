"""Tensors to reduce."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import FLOATS, Draw


def reducible(d: Draw, shape: list[int]) -> np.ndarray:
    """Data on which the result does not overflow, and does not hang on the order of the terms."""
    dtype = d.dtype(among=FLOATS) if "Log" in d.op else d.dtype()
    if d.op in ("ReduceMax", "ReduceMin"):
        return d.awkward(shape, dtype)
    if d.op.endswith("Prod"):
        x = d.values(shape, dtype, 0.7, 1.3)
        x.flat[:4] = d.values([4], dtype)[: x.size]
        return x
    if d.op == "ReduceLogSum":
        return d.values(shape, dtype, 0.5, 9)
    if dtype not in FLOATS:
        large = d.op in ("ReduceSum", "ReduceL1", "CumSum") and d.chance(0.3)
        bound = np.iinfo(dtype).max // 128 if large else 20
        return d.values(shape, dtype, -bound, bound)
    x = d.values(shape, dtype, *((-900, 900) if "Exp" in d.op and d.chance(0.4) else (-3, 3)))
    return d.sprinkle(x, d.pick([np.inf], [-np.inf], [np.nan, 1], [np.inf, -np.inf])) if d.chance(0.2) else x
