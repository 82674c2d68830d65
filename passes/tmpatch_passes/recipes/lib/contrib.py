"""What the recipes of onnxruntime's own ops share."""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import FLOATS, HALVES, Draw, Value
from tmpatch_passes.recipes.lib.quantization import codes, scales

CONTRIB: dict[str, Any] = {"domain": "com.microsoft", "versions": (1,)}


def float_type(d: Draw, *, double: bool = False, bfloat16: bool = False) -> np.dtype:
    return d.pick(FLOATS[0], *FLOATS[: 1 + double], *HALVES[: 1 + bfloat16])


def byte_type(d: Draw) -> np.dtype:
    return np.dtype(d.pick(np.uint8, np.int8))


def scale_and_zero(
    d: Draw, dtype: np.dtype, low: int = -4, high: int = -2, *, optional: bool = False, scalar: bool = False
) -> tuple[Value, Value]:
    """For a whole tensor. The scale is from 2**low to 2**high, and the zero point may be `optional`.

    Some ops insist on `scalar` ones; the others also take vectors of one element.
    """
    shape = [] if scalar or d.chance(0.75) else [1]
    scale = d.parameter(scales(d, shape, np.float32, low, high))
    is_absent = optional and d.chance(0.25)
    return scale, d.default(np.zeros(shape, dtype)) if is_absent else d.parameter(codes(d, shape, dtype))


def held(value: Value | None) -> np.ndarray:
    """An operand's numbers in float64, without the axis of a one-element vector; 0 if it is absent."""
    array = np.asarray(0 if value is None else value.array, np.float64)
    return array.reshape([]) if array.size == 1 else array


def nearest_codes(steps: np.ndarray, zero: Value | None, dtype: np.dtype) -> np.ndarray:
    return np.asarray(np.clip(np.rint(steps) + held(zero), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def at_any_opset(d: Draw) -> None:
    """Stock goes by the standard's opset, which may be older than the standard's op."""
    d.opsets[""] = d.pick(10, 13, 17, 21)


def images(d: Draw, sizes: list[int], dtype: np.dtype, channels_last: int | None) -> np.ndarray:
    batch, channels = d.integers(2, 1, 3)
    return codes(d, [batch, *sizes, channels] if channels_last else [batch, channels, *sizes], dtype)
