"""Ops that put the contents of windows back into an image."""

from __future__ import annotations

import math

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.windows import window


@recipe("Col2Im")
def col2im(d: Draw) -> None:
    w = window(d, d.pick(2, 2, 3))
    shape = [d.integer(1, 2), d.integer(1, 2) * math.prod(w.kernel), math.prod(w.positions)]
    dtype = d.dtype(among=[t for t in d.allowed("T") if t.kind != "b"])
    d.node(d.values(shape, dtype), image_shape=w.sizes, block_shape=w.kernel, **w.attributes)


@recipe("MaxUnpool")
def max_unpool(d: Draw) -> None:
    rank = d.pick(1, 2, 2, 3)
    kernel, sizes, lead = d.integers(rank, 2, 3), d.integers(rank, 1, 2), d.integers(2, 1, 2)
    strides, pads = d.maybe(kernel, 0.8), d.maybe([d.integer(0, k - 2) for k in kernel] + [0] * rank, 0.3)
    full = lead + [
        (n - 1) * s + k - pad
        for n, s, k, pad in zip(sizes, strides or [1] * rank, kernel, pads or [0] * rank)
    ]
    planes, plane = math.prod(lead), math.prod(full[2:])
    indices = [np.array(d.sample(plane, math.prod(sizes))) + i * plane for i in range(planes)]
    d.node(
        d.values(lead + sizes, d.dtype()),
        np.reshape(indices, lead + sizes),
        output_shape=d.maybe(full, 0.3),
        kernel_shape=kernel,
        strides=strides,
        pads=pads,
    )
