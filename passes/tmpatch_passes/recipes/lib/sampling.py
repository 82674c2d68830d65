"""Images to sample."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import FLOATS, Draw


def image_shape(d: Draw, shape: list[int], mode: str | None) -> np.ndarray:
    """The spec does not say how an interpolated integer is rounded."""
    if mode in (None, "nearest"):
        if d.dtype() != np.int64:
            d.widen(d.dtype())
        return d.values(shape, d.dtype(), -100, 200)
    return d.values(shape, d.dtype(among=FLOATS))
