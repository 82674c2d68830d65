"""Codes, and their scales."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from tmpatch.testing import Draw


def codes(d: Draw, shape: list[int], dtype: np.dtype) -> np.ndarray:
    """Quantised values over the type's whole range."""
    if "int" not in dtype.name:
        return d.values(shape, np.float32, -6, 6).astype(dtype)
    info = ml_dtypes.iinfo(dtype)
    return d.values(shape, np.int64, max(info.min, -(2**20)), min(info.max, 2**20)).astype(dtype)


def scales(d: Draw, shape: list[int], dtype: Any = np.float32, low: int = -4, high: int = 0) -> np.ndarray:
    return np.asarray(2.0 ** d.values(shape, np.int64, low, high)).astype(dtype)


def granularity(d: Draw, shape: list[int]) -> tuple[list[int], dict[str, Any]]:
    """The scale's shape (for the whole tensor, an axis, or blocks along one), and the attributes for it."""
    is_contrib = d.schema is None
    if not shape or not (is_contrib or d.has("axis")) or d.chance(0.4):
        return d.pick([], [], [1]) if is_contrib else [], {}
    if is_contrib:
        axis = d.integer(-len(shape), len(shape) - 1)
        return [shape[axis]], {"axis": axis}
    axis = d.axis(len(shape))
    named = {"axis": d.maybe(axis) if axis == 1 else axis}
    if not d.has("block_size") or d.chance():
        return [shape[axis]], named
    blocked, block = list(shape), d.integer(2, 3)
    blocked[axis] = math.ceil(shape[axis] / block)
    return blocked, {**named, "block_size": block}
