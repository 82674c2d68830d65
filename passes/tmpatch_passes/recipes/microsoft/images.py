"""onnxruntime's own ops on images."""

from __future__ import annotations

import numpy as np

from tmpatch.diagnose.sweep import Draw, recipe
from tmpatch_passes.recipes.lib.contrib import CONTRIB, byte_type, images
from tmpatch_passes.recipes.lib.windows import window


@recipe("FusedConv", **CONTRIB)
def fused_conv(d: Draw) -> None:
    rank, (batch, group, inner, outer) = d.integer(1, 3), d.integers(4, 1, 2)
    kernel, strides, pads = d.integers(rank, 1, 3), d.integers(rank, 1, 2), d.integers(2 * rank, 0, 1)
    sizes, same = d.integers(rank, 3, 5), d.pick(None, None, "SAME_UPPER", "SAME_LOWER")
    counts = [
        (n - 1 if same else n + pads[i] + pads[rank + i] - k) // stride + 1
        for i, (n, k, stride) in enumerate(zip(sizes, kernel, strides))
    ]
    activation, parameters = d.pick(
        *((name, None) for name in ("Relu", "Tanh", "Sigmoid")),
        ("LeakyRelu", [0.1]),
        ("Clip", [-0.5, 6.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    d.node(
        d.values([batch, group * inner, *sizes], np.float32, -1, 1),
        d.values([group * outer, inner, *kernel], np.float32, -1, 1),
        d.maybe(d.values([group * outer], np.float32)),
        d.maybe(d.values([batch, group * outer, *counts], np.float32), 0.3),
        activation=activation,
        activation_params=parameters,
        auto_pad=same,
        pads=None if same else pads,
        strides=strides,
        group=group,
        kernel_shape=d.maybe(kernel),
    )


@recipe("NhwcMaxPool", **CONTRIB)
def max_pool(d: Draw) -> None:
    w = window(d)
    if w.same:  # onnxruntime leaves dilations out of the padding.
        w.dilations = [1] * len(w.kernel)
    w.forbid_negative_pads()
    d.node(
        images(d, w.sizes, byte_type(d), 1),
        kernel_shape=w.kernel,
        ceil_mode=d.flag() if w.auto_pad in (None, "NOTSET") else None,
        **w.attributes,
    )
