"""What a rule emits does not grow with its tensors: nothing is unrolled, and no table is spelt out."""

import re

import numpy as np
import pytest

import tmpatch
from e2e.harness import single_node


def f32(*shape):
    return np.zeros(shape, np.float32)


def i64(*shape):
    return np.zeros(shape, np.int64)


def u8(*shape):
    return np.zeros(shape, np.uint8)


NODES = {
    "AffineGrid": lambda n: ([f32(1, 2, 3), np.int64([1, 1, n, n])], {"constants": [1]}),
    "AveragePool": lambda n: ([f32(1, 1, n, n)], {"kernel_shape": [2, 2], "auto_pad": "SAME_UPPER"}),
    "BatchNormalization": lambda n: ([f32(n, n, 2), *[f32(n)] * 4], {"training_mode": 1, "outputs": 3}),
    "Col2Im": lambda n: (
        [f32(1, 4, (n - 1) ** 2), np.int64([n, n]), np.int64([2, 2])],
        {"constants": [1, 2]},
    ),
    "Compress": lambda n: ([f32(n, 2), np.ones(n, bool)], {"axis": 0}),
    "ConvTranspose": lambda n: ([f32(1, 2, n), f32(2, 1, 3)], {"group": 2, "strides": [2]}),
    "CumSum": lambda n: ([f32(n, n), np.int64(1)], {"exclusive": 1, "reverse": 1}),
    "DFT": lambda n: ([f32(n, n, 1)], {}),
    "DeformConv": lambda n: ([f32(1, 1, n, n), f32(1, 1, 2, 2), f32(1, 8, n - 1, n - 1)], {}),
    "DequantizeLinear": lambda n: ([u8(n, n), f32(n, n // 4)], {"block_size": 4}),
    "Det": lambda n: ([f32(n, n)], {}),
    "GRU": lambda n: ([f32(n, n, 2), f32(1, 6, 2), f32(1, 6, 2)], {"hidden_size": 2}),
    "HannWindow": lambda n: ([np.int64(n)], {"constants": [0], "output_datatype": 10}),
    "MaxPool": lambda n: ([f32(1, 1, n, n)], {"kernel_shape": [2, 2], "outputs": 2}),
    "MaxUnpool": lambda n: ([f32(1, 1, n, n), i64(1, 1, n, n)], {"kernel_shape": [2, 2], "strides": [2, 2]}),
    "NonMaxSuppression": lambda n: ([f32(2, n, 4), f32(2, n, n), np.int64([n])], {"constants": [2]}),
    "Pad": lambda n: ([f32(n, n), np.int64([n // 2] * 4)], {"constants": [1], "mode": "reflect"}),
    "Resize": lambda n: (
        [f32(1, 1, n, n), None, np.float32([1, 1, 0.25, 0.25])],
        {"constants": [2], "mode": "cubic", "antialias": 1},
    ),
    "ReverseSequence": lambda n: ([f32(n, n), i64(n)], {}),
    "RoiAlign": lambda n: ([f32(1, 1, n, n), f32(n, 4), i64(n)], {}),
    "STFT": lambda n: ([f32(1, 16 * n), np.int64(4), f32(n)], {"constants": [1]}),
    "ScatterND": lambda n: ([f32(n, n), i64(n, 1), f32(n, n)], {"reduction": "max"}),
    "Unique": lambda n: ([f32(n)], {"outputs": 4}),
}


def emitted(op, size):
    """The number of ops, and the most characters that a constant takes."""
    inputs, options = NODES[op](size)
    text = str(tmpatch.import_onnx(single_node(op, inputs, **options)[0]))
    assert "torch.aten" in text, "it was left to stock"
    return text.count(" = torch.aten."), max(map(len, re.findall(r'dense<[^>]*>|"0x\w+"', text)), default=0)


@pytest.mark.parametrize("op", NODES)
def test_ir_does_not_grow_with_the_tensors(op):
    (few_ops, short), (many_ops, long) = emitted(op, 80), emitted(op, 400)
    assert many_ops <= few_ops
    assert long <= short + 8
