"""The ops with which onnxruntime's export of Whisper aligns tokens with the audio."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.contrib import CONTRIB


@recipe("UnfoldTensor", **CONTRIB)
def unfold_tensor(d: Draw) -> None:
    shape = d.shape(1, 4, empty=False)
    axis = d.maybe(d.integer(-len(shape), len(shape) - 1))
    x = d.awkward(shape, d.pick(np.float32, np.float64, np.int32, np.int64))
    d.node(x, dim=axis, size=d.integer(1, shape[-1 if axis is None else axis]), step=d.maybe(d.integer(1, 3)))


@recipe("DynamicTimeWarping", **CONTRIB)
def dynamic_time_warping(d: Draw) -> None:
    """Whole numbers, so that there are ties."""
    shape = [*d.pick([], [1]), *d.integers(2, 1, 7)]
    d.node(d.values(shape, np.int32, -3, d.pick(3, 50)).astype(np.float32))
