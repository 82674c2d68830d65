"""ONNX's early experimental ops."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import PLAIN, Draw, recipe
from tmpatch_passes.recipes.lib.contrib import float_type

_OPSETS = (1, 9)


def _factor(d: Draw) -> float:
    return d.pick(0.25, 1.0, 2.0, -1.5, 0.0)


@recipe("Affine ScaledTanh ParametricSoftplus", versions=_OPSETS)
def with_alpha_and_beta(d: Draw) -> None:
    alpha, beta = (d.maybe(_factor(d), 0.7 if d.op == "Affine" else 1) for _ in range(2))
    d.node(d.awkward(d.sometimes_large(d.shape()), float_type(d, double=True)), alpha=alpha, beta=beta)


@recipe("Scale", versions=_OPSETS)
def scale(d: Draw) -> None:
    d.node(
        d.awkward(d.sometimes_large(d.shape()), float_type(d, double=True)), scale=d.maybe(_factor(d), 0.8)
    )


@recipe("ImageScaler", versions=_OPSETS)
def image_scaler(d: Draw) -> None:
    x, factor = d.awkward(d.shape(4, 4), float_type(d, double=True)), d.maybe(_factor(d))
    bias = d.maybe([_factor(d) for _ in range(x.shape[1])], 0.8) or None
    d.node(x, scale=factor, bias=bias)
    if bias is None:  # onnxruntime's kernel needs the attribute, although the schema does not.
        d.expect(x if factor is None else x * factor)


@recipe("Crop", versions=_OPSETS)
def crop(d: Draw) -> None:
    left, top, right, bottom = border = d.integers(4, 0, 2)
    height, width = d.integers(2, d.pick(0, 1, 1, 1), 3)
    shape = [*d.integers(2, 1, 2), top + height + bottom, left + width + right]
    sizes = [d.integer(min(1, room), room) for room in (height + bottom, width + right)]
    d.node(d.awkward(shape, float_type(d, double=True)), border=border, scale=d.maybe(sizes))


@recipe("DynamicSlice", versions=_OPSETS)
def dynamic_slice(d: Draw) -> None:
    shape, index = d.shape(1), d.pick("int32", "int64")
    axes = d.maybe(d.sample(len(shape)), 0.7)
    sizes = [shape[axis] for axis in axes or range(len(shape))]
    starts = [d.pick(0, d.integer(0, n // 2), d.integer(-n, n), -n - 2) for n in sizes]
    ends = [d.pick(n, d.integer(n // 2, n), -1, n + 3, int(np.iinfo(index).max)) for n in sizes]
    d.node(
        d.awkward(shape, d.pick(*(dtype for dtype in PLAIN if dtype.name != "bfloat16"))),
        *(d.parameter(np.array(each, index)) for each in (starts, ends, axes) if each),
    )


@recipe("MemcpyFromHost MemcpyToHost", versions=(1, 17))
def copy_between_devices(d: Draw) -> None:
    d.node(d.awkward(d.shape(), d.pick("float32", "int64", "bool")))
