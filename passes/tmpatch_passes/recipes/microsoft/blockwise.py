"""Weights of a few bits, with a scale for each block."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from tmpatch.testing import Draw, recipe
from tmpatch_passes.recipes.lib.contrib import CONTRIB, float_type
from tmpatch_passes.recipes.lib.quantization import codes, scales

_U8 = np.dtype(np.uint8)

_NARROW_FLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")

_FP4_MAGNITUDES = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4])


def _packed(values: np.ndarray, bits: int) -> np.ndarray:
    """Bytes along the last axis, with the low bits first."""
    planes = np.unpackbits(values[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(planes.reshape([*values.shape[:-1], -1]), axis=-1, bitorder="little")


def _activations(d: Draw, depth: int, dtype: np.dtype) -> np.ndarray:
    """Without ties, which rounding them to int8 would have to break."""
    return d.rng.uniform(-1, 1, [*d.shape(0, 3), depth]).astype(dtype)


@recipe("MatMulNBits", **CONTRIB)
def matmul_nbits(d: Draw) -> None:
    bits, block, real = d.pick(2, 4, 4, 8), d.pick(16, 16, 32, 32, 64, 128, 256), float_type(d, bfloat16=True)
    if bits > 2 and d.chance(0.15):
        block = d.pick(512, 1024)
    blocks, columns, top = d.integer(1, 3), d.integer(1, 5), 2**bits - 1
    depth = blocks * block - d.pick(0, d.integer(0, block - 1))
    a, b = _activations(d, depth, real), d.values([columns, blocks, block], _U8, 0, top)
    scale = d.values([columns, blocks], real, -0.5 / top, 0.5 / top)
    zero = d.pick(None, d.values(scale.shape, _U8, 0, top), d.values(scale.shape, d.pick(_U8, real), 0, top))
    groups = d.maybe(d.rng.permutation(depth).astype(np.int32) // block, 0.2)
    bias, is_flat = d.maybe(d.values([columns], real)), d.chance(0.3)
    stored = [scale, _packed(zero, bits) if zero is not None and zero.dtype == _U8 else zero]
    weights, accuracy = d.parameter(_packed(b, bits)), d.pick(None, 0, 1, 4, 4)
    # onnxruntime's int8 kernel gives nonsense if it has constant weights, but not their scales and zero points.
    store = d.constant if accuracy == 4 and weights.name not in d.feeds else d.parameter
    d.node(
        a,
        weights,
        *(None if x is None else store(x.ravel() if is_flat else x) for x in stored),
        *(None if x is None else d.parameter(x) for x in (groups, bias)),
        K=depth,
        N=columns,
        bits=d.maybe(4) if bits == 4 else bits,
        block_size=block,
        accuracy_level=accuracy,
    )
    # onnxruntime ignores packed zero points beside g_idx, and has g_idx and float ones only for some widths.
    if groups is not None or (bits != 4 and zero is not None and zero.dtype != _U8):
        block_of = np.arange(depth) // block if groups is None else groups
        middle = 2.0 ** (bits - 1) if zero is None else zero.astype(np.float64)[:, block_of]
        matrix = (b.reshape([columns, -1])[:, :depth] - middle) * scale.astype(np.float64)[:, block_of]
        d.expect((a.astype(np.float64) @ matrix.T + (0 if bias is None else bias)).astype(real))


@recipe("MatMulBnb4", **CONTRIB)
def matmul_bnb4(d: Draw) -> None:
    depth, columns, real = d.integer(1, 40), d.integer(1, 6), float_type(d, bfloat16=True)
    block, count, trans_b = d.pick(16, 16, 32, 64, 128), depth * columns, d.pick(None, None, 1, 0)
    a, b = _activations(d, columns if trans_b == 0 else depth, real), codes(d, [math.ceil(count / 2)], _U8)
    scale = d.values([math.ceil(count / block)], real, 0.25, 1)
    d.node(
        a,
        b,
        scale,
        K=depth,
        N=columns,
        block_size=block,
        quant_type=0 if trans_b == 0 else d.pick(0, 1),
        transB=trans_b,
        training_mode=d.maybe(0, 0.2),
    )
    if trans_b == 0:  # onnxruntime's CPU kernel ignores it.
        halves = np.stack([b // 16, b % 16], 1).ravel()[:count]
        weights = np.where(halves < 8, 1, -1) * _FP4_MAGNITUDES[halves % 8] * scale.repeat(block)[:count]
        d.expect((a.astype(np.float64) @ weights.reshape([columns, depth])).astype(real))


@recipe("GatherBlockQuantized", **CONTRIB)
def gather_block_quantized(d: Draw) -> None:
    name = d.pick("uint8", "uint8", "int4", "uint4", d.pick(*_NARROW_FLOATS))
    is_packed, is_float = name == "uint8", name in _NARROW_FLOATS
    dtype = _U8 if is_packed else np.dtype(getattr(ml_dtypes, name))
    shape, bits = d.shape(2, 3, empty=False), d.pick(2, 4, 8) if is_packed else 4
    rank, block = len(shape), d.pick(16, 16, 32, 128, 0 if is_float else 16)
    gathered, blocked = (0, rank - 1) if is_packed else d.integers(2, 0, rank - 1)
    shape[blocked] = d.integer(1, 10) * 4 if is_packed else d.integer(1, 40)
    each = [d.pick(n, n, 1) if is_float else n for n in shape]
    each[blocked] = math.ceil(shape[blocked] / block) if block else 1

    def stored(sizes: list[int]) -> np.ndarray:
        return _packed(d.values(sizes, _U8, 0, 2**bits - 1), bits) if is_packed else codes(d, sizes, dtype)

    store = d.parameter if is_packed else d.constant
    if name == "float4_e2m1fn":
        d.opsets[""] = 23  # The first with that type.
    # onnxruntime's shape inference needs the sizes of the scales and zero points.
    d.node(
        stored(shape),
        d.indices(d.shape(0, 2), shape[gathered], d.pick(np.int32, np.int64)),
        d.parameter(scales(d, each, float_type(d, bfloat16=True))),
        None if is_float or d.chance() else store(stored(each)),
        bits=d.maybe(4) if bits == 4 else bits,
        block_size=d.maybe(128) if block == 128 else block,
        gather_axis=d.signed(gathered, rank) if gathered or d.chance() else None,
        quantize_axis=d.signed(blocked, rank) if blocked != 1 or d.chance() else None,
    )
