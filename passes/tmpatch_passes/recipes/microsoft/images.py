"""onnxruntime's own ops on images."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.contrib import CONTRIB, byte_type, float_type, images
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


@recipe("NhwcConv", **CONTRIB)
def nhwc_conv(d: Draw) -> None:
    """onnxruntime has it only for GPUs, so the answer is that of the standard's Conv."""
    rank, real, (batch, group, inner, outer) = d.integer(1, 2), float_type(d), d.integers(4, 1, 2)
    kernel = d.integers(rank, 1, 3)
    x = d.values([batch, *d.integers(rank, 5, 6), group * inner], real, -1, 1)
    w, bias = d.values([group * outer, *kernel, inner], real, -1, 1), d.maybe(d.values([group * outer], real))
    attributes: dict[str, Any] = {
        "strides": d.integers(rank, 1, 2),
        "dilations": d.integers(rank, 1, 2),
        "pads": d.integers(2 * rank, 0, 1),
        "group": group,
    }
    d.node(x, w, bias, kernel_shape=d.maybe(kernel), **attributes)
    conv = ReferenceEvaluator(helper.make_node("Conv", ["x", "w"], ["y"], **attributes))
    (y,) = conv.run(
        None, {name: np.moveaxis(a, -1, 1).astype(np.float64) for name, a in (("x", x), ("w", w))}
    )
    d.expect((np.moveaxis(np.asarray(y), 1, -1) + (0 if bias is None else bias)).astype(real))


@recipe("CropAndResize", **CONTRIB)
def crop_and_resize(d: Draw) -> None:
    shape, count = [*d.integers(2, 1, 3), *d.integers(2, 1, 5)], d.integer(1, 3)
    boxes = d.rng.uniform(-0.2, 1.2, [count, 4]).astype(np.float32)
    d.node(
        d.values(shape, np.float32),
        d.pick(boxes, boxes, np.round(boxes)),
        d.values([count], np.int32, 0, shape[0] - 1),
        d.parameter(np.array(d.integers(2, 1, 5), np.int32)),
        mode=d.pick(None, "bilinear", "nearest"),
        extrapolation_value=d.maybe(7.0),
    )
