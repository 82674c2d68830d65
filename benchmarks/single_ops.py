"""Models of one op, at the sizes that networks use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from benchmarks.models import Builder

Make = Callable[[], onnx.ModelProto]

_SAME_3X3: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1] * 4}


def _model(opset: int, build: Callable[[Builder], str]) -> Make:
    def make() -> onnx.ModelProto:
        b = Builder(opset)
        return b.model(build(b))

    return make


def _recurrent(op: str, gates: int, steps: int | str, batch: int | str, width: int, **options: int) -> Make:
    def build(b: Builder) -> str:
        weights = [b.weight(1, gates * width, width) for _ in "WR"]
        bias = b.weight(1, 2 * gates * width)
        return b.node(op, b.input(steps, batch, width), *weights, bias, hidden_size=width, **options)

    return _model(17, build)


def _matmul_nbits(b: Builder) -> str:
    operands = [b.input(1, 4096), b.bytes(4096, 128, 16), b.positive(4096 * 128)]
    return b.node("MatMulNBits", *operands, domain="com.microsoft", K=4096, N=4096, bits=4, block_size=32)


def _step(b: Builder, size: float) -> list[str]:
    """A scale and a zero point."""
    return [b.constant(np.float32(size)), b.constant(np.uint8(128))]


def _qdq(op: str, x: tuple[int, ...], w: tuple[int, ...], **attributes: Any) -> Make:
    def build(b: Builder) -> str:
        def rounded(value: str) -> str:
            return b.node(
                "DequantizeLinear", b.node("QuantizeLinear", value, *_step(b, 0.02)), *_step(b, 0.02)
            )

        weights = b.node("DequantizeLinear", b.codes(*w), *_step(b, 0.0005))
        return rounded(b.node(op, rounded(b.input(*x)), weights, **attributes))

    return _model(17, build)


def _qlinear(op: str, x: tuple[int, ...], w: tuple[int, ...], **attributes: Any) -> Make:
    def build(b: Builder) -> str:
        codes = b.node("QuantizeLinear", b.input(*x), *_step(b, 0.02))
        operands = [codes, *_step(b, 0.02), b.codes(*w), *_step(b, 0.0005), *_step(b, 0.02)]
        return b.node("DequantizeLinear", b.node(op, *operands, **attributes), *_step(b, 0.02))

    return _model(17, build)


HEAVY: dict[str, Make] = {
    "Attention, 1x12x512x64": _model(
        23, lambda b: b.node("Attention", *(b.input(1, 12, 512, 64) for _ in "qkv"))
    ),
    "RMSNormalization, 8x512x4096": _model(
        23, lambda b: b.node("RMSNormalization", b.input(8, 512, 4096), b.positive(4096))
    ),
    "Resize, linear, 1x64x256x256 by 2": _model(
        19,
        lambda b: b.node(
            "Resize", b.input(1, 64, 256, 256), "", b.constant(np.float32([1, 1, 2, 2])), mode="linear"
        ),
    ),
    "LSTM, 128 steps, batch 16, 512 wide": _recurrent("LSTM", 4, 128, 16, 512),
    "LSTM, the same with dynamic steps and batch": _recurrent("LSTM", 4, "n128", "n16", 512),
    "MatMulNBits, 1x4096x4096, 4 bits": _model(17, _matmul_nbits),
}

# Rewritten since some input would go wrong, although stock is right on these inputs.
REWRITTEN: dict[str, Make] = {
    "Clip, 8x64x56x56": _model(
        17, lambda b: b.node("Clip", b.input(8, 64, 56, 56), *(b.constant(np.float32(n)) for n in (0, 6)))
    ),
    "Gelu, tanh, 8x128x3072": _model(20, lambda b: b.node("Gelu", b.input(8, 128, 3072), approximate="tanh")),
    "ReduceLogSumExp, 128x30000": _model(
        17, lambda b: b.node("ReduceLogSumExp", b.input(128, 30000), axes=[1])
    ),
    "LpNormalization, 4096x768": _model(17, lambda b: b.node("LpNormalization", b.input(4096, 768))),
    "Pad, reflect, 2x64x128x128": _model(
        17, lambda b: b.node("Pad", b.input(2, 64, 128, 128), b.constant([0, 0, 3, 3] * 2), mode="reflect")
    ),
    "Add, 8x512x768, two dims that may broadcast": _model(
        17, lambda b: b.node("Add", b.input("n8", "n512", 768), b.input("m8", "m512", 768))
    ),
    "LSTM, 64 steps, batch 8, 256 wide": _recurrent("LSTM", 4, 64, 8, 256),
    "GRU, 64 steps, batch 8, 256 wide": _recurrent("GRU", 3, 64, 8, 256, linear_before_reset=1),
    "QDQ Conv, 1x128x28x28, 3x3": _qdq("Conv", (1, 128, 28, 28), (128, 128, 3, 3), **_SAME_3X3),
    "QDQ MatMul, 128x768x3072": _qdq("MatMul", (128, 768), (768, 3072)),
    "QDQ MatMul, 1x4096x4096": _qdq("MatMul", (1, 4096), (4096, 4096)),
    "QLinearConv, 1x128x28x28, 3x3": _qlinear("QLinearConv", (1, 128, 28, 28), (128, 128, 3, 3), **_SAME_3X3),
    "QLinearMatMul, 128x768x3072": _qlinear("QLinearMatMul", (128, 768), (768, 3072)),
}
