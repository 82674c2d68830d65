"""Ops that reduce each window to one number."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.windows import window


@recipe("LRN")
def lrn(d: Draw) -> None:
    shape = d.shape(*d.pick((4, 4), (3, 5)), empty=False)
    x, size = d.values(shape, d.dtype()), d.integer(1, 5)
    alpha, beta, bias = d.maybe(0.5, 0.8), d.maybe(0.5), d.maybe(2.0)
    d.node(x, size=size, alpha=alpha, beta=beta, bias=bias)
    if size % 2 == 0 or len(shape) != 4:
        squares = x.astype(float) ** 2
        sums = [squares[:, max(0, c - (size - 1) // 2) : c + size // 2 + 1].sum(1) for c in range(shape[1])]
        d.expect(
            (x / ((bias or 1) + (alpha or 1e-4) / size * np.stack(sums, 1)) ** (beta or 0.75)).astype(x.dtype)
        )


@recipe("AveragePool LpPool MaxPool")
def pool(d: Draw) -> None:
    w, dtype = window(d), d.dtype()
    w.sizes = [max(n, 2) for n in w.sizes]
    w.forbid_negative_pads()
    shape = [*d.integers(2, 1, 2), *w.sizes]
    with_indices = d.op == "MaxPool" and d.version >= 8 and d.chance(0.4)
    x = d.values(shape, dtype, *((-128, 255) if dtype.kind in "iu" else (-3, 3)))
    p = d.pick(None, 1, 2, 3)
    d.results(
        x,
        outputs=[True, with_indices],
        kernel_shape=w.kernel,
        count_include_pad=d.flag(),
        ceil_mode=d.flag() if w.auto_pad in (None, "NOTSET") else None,
        storage_order=d.flag() if with_indices else None,
        p=p and (float(p) if d.version == 1 else p),
        **w.attributes,
    )
    if w.same and max(w.dilations) > 1:  # Both oracles work these pads out without the dilations.
        d.restate(auto_pad=None, pads=w.same_pads)


@recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d: Draw) -> None:
    x, p = d.values(d.shape(3, empty=False), d.dtype()), d.pick(None, 1, 2, 3)
    d.node(x, p=p and (float(p) if d.version == 1 else p))
    if d.op == "GlobalLpPool":
        sums = (np.abs(x.astype(float)) ** (p or 2)).sum(tuple(range(2, x.ndim)), keepdims=True)
        d.expect((sums ** (1 / (p or 2))).astype(x.dtype))
