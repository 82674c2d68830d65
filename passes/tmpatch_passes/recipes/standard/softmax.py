"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe


@recipe("Softmax LogSoftmax Hardmax")
def softmax(d: Draw) -> None:
    shape = d.shape(1)
    x = d.values(shape, d.dtype(), *d.pick((-3, 3), (-3, 3), (-200, 200)))
    if d.chance(0.15):
        x = d.sprinkle(x, [-np.inf])
    axis = d.axis(len(shape))
    d.node(x, axis=d.maybe(axis, 0.7) if len(shape) > 1 or d.version >= 13 else axis)
