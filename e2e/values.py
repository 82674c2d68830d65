"""Short spellings for the arrays in tests."""

import math

import numpy as np

NAN, INF = math.nan, math.inf
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, *UNSIGNED]


def f32(*rows):
    return np.array(rows, np.float32)


def i64(*rows):
    return np.array(rows, np.int64)


def extremes(dtype):
    """Values at both ends of an integer type, and in its middle. None is 0."""
    info = np.iinfo(dtype)
    return np.array([info.min or 1, 5, info.max // 2 + 1, info.max], dtype)
