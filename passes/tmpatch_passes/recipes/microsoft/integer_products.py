"""onnxruntime's ops around a product of 8-bit codes.

The recipe has the answer for types that onnxruntime lacks, and for sums of no terms, which it leaves unwritten.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.attention import padding_mask
from tmpatch_passes.recipes.lib.contrib import (
    CONTRIB,
    byte_type,
    float_type,
    held,
    nearest_codes,
    scale_and_zero,
)
from tmpatch_passes.recipes.lib.products import matmul_shapes
from tmpatch_passes.recipes.lib.quantization import codes, scales
from tmpatch_passes.recipes.lib.windows import convolution

_U8, _I8 = np.dtype(np.uint8), np.dtype(np.int8)


def _weights(d: Draw, shape: list[int], dtype: np.dtype) -> np.ndarray:
    """Signed ones have 7 bits: on some CPUs, onnxruntime's sums of uint8 by int8 products saturate."""
    return codes(d, shape, dtype) if dtype == _U8 else d.values(shape, dtype, -64, 63)


def _per_column(d: Draw, right: list[int]) -> list[int]:
    """The shape of the right operand's scale and zero point."""
    if len(right) == 1 or d.chance(0.4):
        return d.pick([], [1])
    return right[-1:] if len(right) == 2 else [*right[:-2], 1, right[-1]]


def _bias(d: Draw, right: list[int], dtype: Any) -> np.ndarray | None:
    return d.maybe(d.values(right[-1:], dtype)) if len(right) > 1 else None


@recipe("MatMulInteger16", **CONTRIB)
def matmul_integer16(d: Draw) -> None:
    a, b = (
        d.values(shape, d.pick(np.int16, np.int16, np.uint16), -20000, 20000) for shape in matmul_shapes(d)
    )
    d.node(a, b)
    if "u" in (a.dtype.kind, b.dtype.kind) or not a.shape[-1]:
        d.expect(
            np.asarray(a.astype(np.int64) @ b, np.uint32 if a.dtype == b.dtype == np.uint16 else np.int32)
        )


@recipe("MatMulIntegerToFloat", **CONTRIB)
def matmul_integer_to_float(d: Draw) -> None:
    (left, right), a_type, b_type, real = matmul_shapes(d), byte_type(d), byte_type(d), float_type(d)
    a, b, each = codes(d, left, a_type), _weights(d, right, b_type), _per_column(d, right)
    if len(left) == 1 and len(each) > 1:
        each = []
    a_scale, b_scale = (d.parameter(scales(d, shape, real, -7, -5)) for shape in (d.pick([], [1]), each))
    a_zero, b_zero = (
        d.parameter(codes(d, shape, dtype)) if d.chance(0.7) else None
        for shape, dtype in (([], a_type), (each, b_type))
    )
    bias = _bias(d, right, real)
    d.node(a, b, a_scale, b_scale, a_zero, b_zero, bias)
    if (a_type, b_type) == (_I8, _U8) or not left[-1]:
        y = ((a - held(a_zero)) * held(a_scale)) @ ((b - held(b_zero)) * held(b_scale))
        d.expect(np.asarray(y if bias is None else y + bias, real))


@recipe("DynamicQuantizeMatMul", **CONTRIB)
def dynamic_quantize_matmul(d: Draw) -> None:
    (left, right), dtype = matmul_shapes(d), byte_type(d)
    each = _per_column(d, right) if len(left) > 1 or len(right) < 3 else []
    bias = _bias(d, right, np.float32)
    d.node(
        d.values(left, np.float32, *d.pick((-3, 3), (0.5, 4), (-5, -1))),
        _weights(d, right, dtype),
        d.parameter(scales(d, each, np.float32, -8, -6)),
        d.maybe(codes(d, each, dtype), 0.7),
        bias,
    )
    if not left[-1]:
        d.expect(np.asarray(np.zeros(left) @ np.zeros(right) + (0 if bias is None else bias), np.float32))


@recipe("QGemm", **CONTRIB)
def gemm(d: Draw) -> None:
    (rows, depth, columns), trans_a, trans_b = d.shape(3, 3), d.flag(), d.flag()
    a_type, b_type, each = byte_type(d), byte_type(d), d.pick([], [1], [columns], [columns])
    a, b = codes(d, [rows, depth], a_type), _weights(d, [depth, columns], b_type)
    a_scale, a_zero = scale_and_zero(d, a_type, -5, -4)
    b_scale, b_zero = d.parameter(scales(d, each, np.float32, -5, -4)), d.parameter(codes(d, each, b_type))
    c = d.maybe(d.values(d.broadcastable([rows, columns]), np.int32, -9000, 9000))
    y_type, alpha = d.pick(a_type, a_type, byte_type(d)), d.pick(None, None, 0.5, 2.0)
    y_scale, y_zero = scale_and_zero(d, y_type, -1, 0) if d.chance(0.6) else (None, None)
    d.node(
        *(a.T.copy() if trans_a else a, a_scale, a_zero),
        *(b.T.copy() if trans_b else b, b_scale, b_zero),
        *(c, y_scale, y_zero),
        transA=trans_a,
        transB=trans_b,
        alpha=alpha,
    )
    if (a_type, b_type) == (_I8, _U8) or y_type != a_type or not depth:
        sums = (a - held(a_zero)) @ (b - held(b_zero)) + (0 if c is None else c)
        y = sums * held(a_scale) * held(b_scale) * (alpha or 1)
        d.expect(
            y.astype(np.float32) if y_scale is None else nearest_codes(y / held(y_scale), y_zero, y_type)
        )


@recipe("QLinearConv", **CONTRIB)
def conv(d: Draw) -> None:
    (x, w, attributes), is_last, dtype = convolution(d), d.flag(), byte_type(d)
    w_type, each = d.pick(dtype, _I8), d.pick([], [1], w[:1])
    if "SAME" in (attributes["auto_pad"] or ""):  # onnxruntime has no dilations with these.
        attributes["dilations"] = None
    d.node(
        codes(d, [x[0], *x[2:], x[1]] if is_last else x, dtype),
        *scale_and_zero(d, dtype, -5, -4),
        _weights(d, w, w_type),
        d.parameter(scales(d, each, np.float32, -5, -4)),
        d.parameter(np.full(each, codes(d, [], w_type))),  # onnxruntime needs them all alike.
        *scale_and_zero(d, dtype, -1, 0),
        d.maybe(d.values(w[:1], np.int32, -900, 900)),
        channels_last=is_last,
        **attributes,
    )


@recipe("QAttention", **CONTRIB)
def attention(d: Draw) -> None:
    batch, heads, length, features, width = d.integers(5, 1, 3)
    past, columns, dtype, real = d.pick(0, 0, 1, 3), 3 * heads * width, byte_type(d), float_type(d)
    mask, each = padding_mask(d, batch, length, past + length), d.pick([], [1], [columns])
    has_starts = mask is not None and mask.shape == (2 * batch,)
    d.results(
        codes(d, [batch, length, features], _U8),
        _weights(d, [features, columns], dtype),
        d.values([columns], real, -1, 1),
        d.parameter(scales(d, d.pick([], [1]), real, -8, -7)),
        d.parameter(scales(d, each, real, -8, -7)),
        mask,
        d.maybe(codes(d, [], _U8), 0.7),
        d.maybe(codes(d, each, dtype), 0.7),
        d.values([2, batch, heads, past, width], real, -1, 1) if past else None,
        outputs=2 if past or d.chance(0.3) else 1,
        num_heads=heads,
        unidirectional=None if has_starts else d.flag(),
        scale=d.maybe(0.4),
        mask_filter_value=d.pick(None, None, -2.0),
    )


@recipe("DynamicQuantizeLSTM", **CONTRIB)
def lstm(d: Draw) -> None:
    """The state is quantised at each step. Few and small ones seldom come within an error of a tie."""
    steps, batch, width, hidden = d.integers(4, 1, 3)
    direction, dtype = d.pick(None, "forward", "reverse", "bidirectional"), byte_type(d)
    ways = 2 if direction == "bidirectional" else 1

    def floats(*shape: int) -> np.ndarray:
        return d.rng.uniform(-1, 1, shape).astype(np.float32)

    parameters = []
    for _ in range(2):
        each = d.pick([ways], [ways, 4 * hidden])
        # onnxruntime needs zero points that are all alike, and 0 if they are signed.
        zero = np.full(each, d.integer(100, 150) if dtype == _U8 else 0, dtype)
        parameters += [d.parameter(scales(d, each, np.float32, -8, -7)), d.parameter(zero)]
    # onnxruntime quantises the states of a batch together, and what a finished sequence adds to their range
    # depends on the outputs that are asked for. So lengths differ only where that cannot matter.
    longest = d.integer(1, steps)
    lengths = d.values([batch], np.int32, longest if direction else max(1, longest - 1), longest)
    outputs = [d.chance(0.7) for _ in range(3)]
    outputs[1] |= not any(outputs)
    d.results(
        floats(steps, batch, width),
        *(_weights(d, [ways, depth, 4 * hidden], dtype) for depth in (width, hidden)),
        d.maybe(floats(ways, 8 * hidden)),
        d.maybe(lengths, 0.4),
        *(d.maybe(floats(ways, batch, hidden)) for _ in range(2)),
        d.maybe(floats(ways, 3 * hidden), 0.3),
        *parameters,
        outputs=outputs,
        hidden_size=hidden,
        direction=direction,
        activations=d.maybe(["Sigmoid", "Softsign", "Tanh"] * ways, 0.2),
        clip=d.maybe(0.5, 0.2),
        input_forget=d.maybe(1, 0.2),
    )
