"""ONNX's early experimental ops."""

import numpy as np

from e2e.harness import assert_all_match
from e2e.nodes import case, floats

IMAGES = floats(2, 4, 3, 5)


def test_experimental_ops():
    def old(op, *inputs, **attributes):
        return case(op, IMAGES, *inputs, opset=9, dynamic={0: [None] * 4}, oracle="onnxruntime", **attributes)

    assert_all_match(
        [
            *(old(op, alpha=2.0, beta=-0.5) for op in ("Affine", "ScaledTanh", "ParametricSoftplus")),
            old("Scale", scale=3.0),
            old("ImageScaler", scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]),
            old("Crop", border=[2, 1, 1, 0]),
            old("Crop", border=[2, 1, 0, 0], scale=[1, 2]),
            old("DynamicSlice", np.array([1, -3]), np.array([9, -1]), np.array([1, 3])),
        ]
    )
