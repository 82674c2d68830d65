"""Arithmetic on broadcast operands."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import FLOATS, Draw, from_schema, recipe
from tmpatch_passes.recipes.lib.elementwise import binary, binary_operands

schema_driven = recipe("Max Mean Min Sum")(from_schema)

binary_ops = recipe("Add Sub Mul Div Pow")(binary)


@recipe("Mod")
def mod(d: Draw) -> None:
    shape = d.shape()
    fmod = 1 if d.dtype() in FLOATS and d.version < 28 else d.flag()
    d.node(*binary_operands(d, d.broadcastable(shape), d.broadcastable(shape)), fmod=fmod)


@recipe("Clip")
def clip(d: Draw) -> None:
    dtype = d.dtype()
    low, high = np.sort(d.awkward([2], dtype, nan=False))
    if d.version >= 13 and d.chance(0.1):
        low, high = high, low
    x, bounds = d.awkward(d.shape(), dtype), [d.maybe(np.asarray(bound), 0.7) for bound in (low, high)]
    if dtype in FLOATS and any(bound is None for bound in bounds):
        # An absent bound is the largest finite number by the spec's letter, and an infinity in most runtimes.
        x = np.where(np.isinf(x), 1, x).astype(dtype)
        bounds = [bound if bound is None or np.isfinite(bound) else np.ones((), dtype) for bound in bounds]
    d.node(x, min=bounds[0], max=bounds[1])
