"""Quantised and packed tensors. Scales are powers of two, so that rounding is the same everywhere."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from tmpatch.diagnose.sweep import FLOATS, PLAIN, Draw, recipe, type_code
from tmpatch_passes.recipes.linear import matmul_shapes
from tmpatch_passes.recipes.windows import convolution

# Elements and bytes in a block.
_GGUF = {
    "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34),
    "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176),
    "q6_k": (256, 210), "q8_k": (256, 292), "iq2_xxs": (256, 66), "iq2_xs": (256, 74), "iq3_xxs": (256, 98),
    "iq1_s": (256, 50), "iq4_nl": (32, 18), "iq3_s": (256, 110), "iq2_s": (256, 82), "iq4_xs": (256, 136),
    "iq1_m": (256, 56), "tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36),
    "q1_0": (128, 18), "q2_0": (64, 18),
}  # fmt: skip


def codes(d: Draw, shape: list[int], dtype: np.dtype) -> np.ndarray:
    """Quantised values over the type's whole range."""
    if "int" not in dtype.name:
        return d.values(shape, np.float32, -6, 6).astype(dtype)
    info = ml_dtypes.iinfo(dtype)
    return d.values(shape, np.int64, max(info.min, -(2**20)), min(info.max, 2**20)).astype(dtype)


def scales(d: Draw, shape: list[int], dtype: Any = np.float32, low: int = -4, high: int = 0) -> np.ndarray:
    return np.asarray(2.0 ** d.values(shape, np.int64, low, high)).astype(dtype)


def _granularity(d: Draw, shape: list[int]) -> tuple[list[int], dict[str, Any]]:
    """The scale's shape (for the whole tensor, an axis, or blocks along one), and the attributes for it."""
    if not shape or not d.has("axis") or d.chance(0.4):
        return [], {}
    axis = d.axis(len(shape))
    named = {"axis": d.maybe(axis) if axis == 1 else axis}
    if not d.has("block_size") or d.chance():
        return [shape[axis]], named
    blocked, block = list(shape), d.integer(2, 3)
    blocked[axis] = math.ceil(shape[axis] / block)
    return blocked, {**named, "block_size": block}


def _zero_point(d: Draw, shape: list[int], dtype: np.dtype) -> np.ndarray:
    shifted = "int" in dtype.name and dtype != np.int32
    return codes(d, shape, dtype) if shifted else np.zeros(shape, dtype)


@recipe("QuantizeLinear", widen=False)
def quantize(d: Draw) -> None:
    assert d.schema is not None
    shape = d.shape(empty=False)
    source = d.dtype(0, FLOATS if d.version >= 19 else PLAIN)
    target = d.pick(*d.allowed(d.schema.inputs[2].type_str), np.dtype(np.uint8), np.dtype(np.int8))
    each, named = _granularity(d, shape)
    x = d.values(shape, source, *d.pick((-3, 3), (-40, 40)))
    zero = _zero_point(d, each, target)
    implied = d.chance(0.3) and (target == np.uint8 or d.has("output_dtype"))
    scale = d.parameter(scales(d, each, source if d.version >= 19 else np.float32))
    y = d.node(
        x,
        scale,
        None if implied else zero,
        saturate=d.flag() if target.name.startswith("float8") else None,
        output_dtype=type_code(target) if implied else None,
        **named,
    )
    if target not in PLAIN:
        d.node(y, op="Cast", to=type_code(np.float32))


@recipe("DequantizeLinear", widen=False)
def dequantize(d: Draw) -> None:
    assert d.schema is not None
    shape = d.sometimes_large(d.shape(empty=False))
    source = d.pick(*d.allowed(d.schema.inputs[0].type_str), np.dtype(np.uint8), np.dtype(np.int8))
    each, named = _granularity(d, shape)
    real = d.dtype(1, FLOATS if source.itemsize == 1 else FLOATS[:1])
    d.node(
        codes(d, shape, source),
        d.parameter(scales(d, each, real)),
        d.maybe(_zero_point(d, each, source), 0.7),
        output_dtype=d.maybe(type_code(d.pick(real, np.float32)), 0.3),
        **named,
    )


@recipe("DynamicQuantizeLinear")
def dynamic_quantize(d: Draw) -> None:
    low, high = d.pick((-3, 3), (0.5, 4), (-5, -1))
    d.results(np.asarray(d.rng.uniform(low, high, d.shape(empty=False)), np.float32), outputs=3)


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


@recipe("Pack Unpack")
def packing(d: Draw) -> None:
    shape, word = d.shape(1, 3), d.pick(np.dtype(np.uint8), np.dtype(np.uint32))
    axis = d.maybe(d.axis(len(shape)))
    at = -1 if axis is None else axis
    shape[at] = count = d.integer(0, 11)
    bits = d.maybe(d.integer(1, 8), 0.6)
    radix, group = (2**bits, 1) if bits else (d.pick(3, 5, 6, 255), d.integer(1, 5))
    named: dict[str, Any] = {"bits": bits} if bits else {"radix": radix, "group_size": group}
    x = d.values(shape, np.uint8, 0, radix - 1)
    if d.op == "Pack":
        d.node(x, axis=axis, output_type=type_code(word) if word == np.uint32 else d.maybe(2), **named)
    else:  # Not every word is a valid group of codes, so the words come from Pack.
        d.node(
            d.node(x, op="Pack", axis=axis, output_type=type_code(word), **named),
            count=count,
            axis=axis,
            **named,
        )


@recipe("DequantizePacked")
def dequantize_packed(d: Draw) -> None:
    name, rows = d.pick(*_GGUF), d.integer(1, 2)
    elements, size = _GGUF[name]
    payload = d.rng.integers(0, 256, rows * size).astype(np.uint8)
    payload[1::2] &= 0xBF  # Keeps half-precision scales finite and small.
    d.node(
        payload,
        format=f"gguf:{name}",
        shape=d.pick([rows, elements], [rows * elements]),
        output_dtype=d.maybe(type_code(d.dtype("T"))),
    )
