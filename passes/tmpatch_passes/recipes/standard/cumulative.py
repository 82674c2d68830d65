"""Running totals along an axis."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.reductions import reducible


@recipe("CumSum CumProd LogCumSumExp")
def cumulative(d: Draw) -> None:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    given = d.maybe(axis, 0.8) if d.op == "LogCumSumExp" else np.array(axis, d.dtype(1))
    d.node(reducible(d, shape), axis=given, exclusive=d.flag(), reverse=d.flag())
