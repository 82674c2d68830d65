"""Products and convolutions of codes.

Scales are powers of two, so that rounding is the same everywhere.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import PLAIN, Draw, recipe
from tmpatch_passes.recipes.lib.products import matmul_shapes
from tmpatch_passes.recipes.lib.quantization import codes, scales
from tmpatch_passes.recipes.lib.windows import convolution


@recipe("MatMulInteger")
def matmul_integer(d: Draw) -> None:
    left, right = matmul_shapes(d, empty=False)
    columns = right[-1:] if len(right) == 2 and d.chance(0.4) else []
    d.node(
        codes(d, left, d.dtype(0)),
        codes(d, right, d.dtype(1)),
        a_zero_point=d.maybe(codes(d, d.pick([], [1]), d.dtype(0))),
        b_zero_point=d.maybe(codes(d, columns, d.dtype(1))),
    )


@recipe("ConvInteger")
def conv_integer(d: Draw) -> None:
    x, w, attributes = convolution(d)
    d.node(
        codes(d, x, d.dtype(0)),
        codes(d, w, d.dtype(1)),
        x_zero_point=d.maybe(codes(d, [], d.dtype(0))),
        w_zero_point=d.maybe(codes(d, d.pick([], w[:1]) if len(w) == 4 else [], d.dtype(1))),
        **attributes,
    )


@recipe("QLinearMatMul QLinearConv", widen=False)
def qlinear(d: Draw) -> None:
    attributes: dict[str, Any] = {}
    if d.op == "QLinearConv":
        left, right, attributes = convolution(d)
        attributes["B"] = d.maybe(d.values(right[:1], np.int32, -900, 900))
        each = d.pick([], right[:1]) if len(right) == 4 or d.dtype(0) == d.dtype(3) == d.dtype(7) else []
    else:
        left, right = matmul_shapes(d, empty=False)
        each = d.pick([], right[-1:]) if len(right) == 2 else []
    a, b, y = (d.dtype(position, PLAIN) for position in (0, 3, 7))
    real, y_zero = d.dtype(1), codes(d, [], y)
    if d.op == "QLinearConv" and not a == b == y:
        # onnx.reference is the oracle for mixed types, and unlike onnxruntime it adds this before it rounds a tie.
        y_zero = np.asarray(y_zero // 2 * 2, y)
    d.node(
        codes(d, left, a),
        d.parameter(scales(d, [], real, -5, -4)),
        d.parameter(codes(d, [], a)),
        codes(d, right, b),
        d.parameter(scales(d, each, real, -5, -4)),
        d.parameter(codes(d, each, b)),
        d.parameter(scales(d, [], real, -1, 0)),
        d.parameter(y_zero),
        **attributes,
    )
