"""Operands and masks for onnxruntime's attention ops."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw
from tmpatch_passes.recipes.lib.contrib import float_type


class Floats:
    """Draws operands of one float type."""

    def __init__(self, d: Draw) -> None:
        self._d, self._dtype = d, float_type(d)

    def __call__(self, *shape: int, low: float = -1, high: float = 1) -> np.ndarray:
        return self._d.values(shape, self._dtype, low, high)


def padding_mask(d: Draw, batch: int, queries: int, keys: int) -> np.ndarray | None:
    """Every query keeps a key: after a penalty of 10000, float32 holds only three digits of a score."""
    ends = d.values([batch], np.int32, 1, keys)
    dense = d.values([batch, *d.pick([], [queries]), keys], np.int32, 0, 1)
    dense[..., 0] = 1
    return d.pick(None, dense, dense, ends, np.concatenate([ends, ends // 2]))
