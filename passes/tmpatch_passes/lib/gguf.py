"""GGUF's block formats. A decoder takes [blocks, bytes] as int32, and gives each block's floats in order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tmpatch import Tensor, ops
from tmpatch_passes.lib.bits import fields, float_of

Decoder = Callable[[Tensor], Tensor]

FORMATS: dict[str, tuple[int, int, Decoder]] = {}
"""The elements and the bytes in a block of each format, and its decoder."""

_NONLINEAR = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
_DOUBLED_FLOAT4 = [sign * value for sign in (1, -1) for value in (0, 1, 2, 3, 4, 6, 8, 12)]


def _format(name: str, elements: int, size: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        FORMATS[f"gguf:{name}"] = elements, size, decode
        return decode

    return register


def _runs(x: Tensor, length: int) -> Tensor:
    return x.reshape([x.shape[0], -1, length])


def _flat(x: Tensor) -> Tensor:
    return x.reshape([x.shape[0], -1])


def _words(x: Tensor, size: int) -> Tensor:
    return (_runs(x, size) << ops.constant(np.arange(size) * 8, ops.I32)).sum(2)


def _half(b: Tensor, at: int) -> Tensor:
    return float_of(_words(b[:, at : at + 2], 2), ops.F16)


def _signed(x: Tensor) -> Tensor:
    return (x ^ 128) - 128


def _planes(x: Tensor, bits: int, run: int) -> Tensor:
    """For each run of bytes: the lowest field of all of them, then the next field, and so on."""
    shifts = ops.constant(np.arange(0, 8, bits)[:, None], ops.I32)
    return _flat(_runs(x, run)[:, :, None] >> shifts & (1 << bits) - 1)


def _table(values: object, indices: Tensor) -> Tensor:
    return ops.take(ops.constant(values, ops.F32), indices)


def _scaled(scales: Tensor, codes: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each of a block's scales, and offsets, serves an equal share of its codes."""
    y = scales[..., None] * codes.reshape([*scales.shape, -1]).to(ops.F32)
    return y if offsets is None else y + offsets[..., None]


@_format("q1_0", 128, 18)
def _q1_0(b: Tensor) -> Tensor:
    return _half(b, 0) * (fields(b[:, 2:], 1) * 2 - 1)


@_format("q2_0", 64, 18)
def _q2_0(b: Tensor) -> Tensor:
    return _half(b, 0) * (fields(b[:, 2:], 2) - 1)


@_format("q4_0", 32, 18)
def _q4_0(b: Tensor) -> Tensor:
    return _half(b, 0) * (_planes(b[:, 2:], 4, 16) - 8)


@_format("q4_1", 32, 20)
def _q4_1(b: Tensor) -> Tensor:
    return _half(b, 0) * _planes(b[:, 4:], 4, 16) + _half(b, 2)


def _five_bits(x: Tensor) -> Tensor:
    return fields(x[:, :4], 1) << 4 | _planes(x[:, 4:], 4, 16)


@_format("q5_0", 32, 22)
def _q5_0(b: Tensor) -> Tensor:
    return _half(b, 0) * (_five_bits(b[:, 2:]) - 16)


@_format("q5_1", 32, 24)
def _q5_1(b: Tensor) -> Tensor:
    return _half(b, 0) * _five_bits(b[:, 4:]) + _half(b, 2)


@_format("q8_0", 32, 34)
@_format("q8_1", 32, 36)
def _q8(b: Tensor) -> Tensor:
    return _half(b, 0) * _signed(b[:, -32:])


@_format("q2_k", 256, 84)
def _q2_k(b: Tensor) -> Tensor:
    pairs = b[:, :16]
    return _scaled(_half(b, 80) * (pairs & 15), _planes(b[:, 16:80], 2, 32), -_half(b, 82) * (pairs >> 4))


@_format("q3_k", 256, 110)
def _q3_k(b: Tensor) -> Tensor:
    scales = _planes(b[:, 104:108], 2, 4) << 4 | _planes(b[:, 96:104], 4, 8)
    codes = _planes(b[:, :32], 1, 32) << 2 | _planes(b[:, 32:96], 2, 32)
    return _scaled(_half(b, 108) * (scales - 32), codes - 4)


def _with_six_bit_scales(b: Tensor, codes: Tensor) -> Tensor:
    """Four scales and four minima have a byte each, whose top bits complete the nibbles of the other four."""
    scales, minima = (
        ops.concat([whole & 63, whole >> 6 << 4 | nibbles], 1)
        for whole, nibbles in ((b[:, 4:8], b[:, 12:16] & 15), (b[:, 8:12], b[:, 12:16] >> 4))
    )
    return _scaled(_half(b, 0) * scales, codes, -_half(b, 2) * minima)


@_format("q4_k", 256, 144)
def _q4_k(b: Tensor) -> Tensor:
    return _with_six_bit_scales(b, _planes(b[:, 16:], 4, 32))


@_format("q5_k", 256, 176)
def _q5_k(b: Tensor) -> Tensor:
    return _with_six_bit_scales(b, _planes(b[:, 16:48], 1, 32) << 4 | _planes(b[:, 48:], 4, 32))


@_format("q6_k", 256, 210)
def _q6_k(b: Tensor) -> Tensor:
    codes = _planes(b[:, 128:192], 2, 32) << 4 | _planes(b[:, :128], 4, 64)
    return _scaled(_half(b, 208) * _signed(b[:, 192:208]), codes - 32)


@_format("q8_k", 256, 292)
def _q8_k(b: Tensor) -> Tensor:
    return float_of(_words(b[:, :4], 4), ops.F32) * _signed(b[:, 4:260])


@_format("tq1_0", 256, 54)
def _tq1_0(b: Tensor) -> Tensor:
    """A byte is a fraction of 256, whose leading digits in base 3 are the codes."""
    shifted = [
        _flat(run[:, None] * ops.constant(3 ** np.arange(digits)[:, None], ops.I32))
        for run, digits in ((b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4))
    ]
    return _half(b, 52) * (((ops.concat(shifted, 1) & 255) * 3 >> 8) - 1)


@_format("tq2_0", 256, 66)
def _tq2_0(b: Tensor) -> Tensor:
    return _half(b, 64) * (_planes(b[:, :64], 2, 32) - 1)


@_format("mxfp4", 32, 17)
def _mxfp4(b: Tensor) -> Tensor:
    return _table(2.0 ** np.arange(-128, 128), b[:, :1]) * _table(_DOUBLED_FLOAT4, _planes(b[:, 1:], 4, 16))


@_format("nvfp4", 64, 36)
def _nvfp4(b: Tensor) -> Tensor:
    """The scales are halves of float8 e4m3 without its sign, and the one byte 127 means 0."""
    exponent, fraction = np.divmod(np.arange(256) % 128, 8)
    scales = (fraction + 8 * (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - 11)
    scales[127] = 0
    return _scaled(_table(scales, b[:, :4]), _table(_DOUBLED_FLOAT4, _planes(b[:, 4:], 4, 8)))


@_format("iq4_nl", 32, 18)
def _iq4_nl(b: Tensor) -> Tensor:
    return _half(b, 0) * _table(_NONLINEAR, _planes(b[:, 2:], 4, 16))


@_format("iq4_xs", 256, 136)
def _iq4_xs(b: Tensor) -> Tensor:
    scales = fields(b[:, 2:4], 2) << 4 | fields(b[:, 4:8], 4)
    return _scaled(_half(b, 0) * (scales - 32), _table(_NONLINEAR, _planes(b[:, 8:], 4, 16)))


def _vectors(codebook: str, indices: Tensor) -> Tensor:
    """Rows of one of the codebooks that the op's specification lists, which come with the onnx package."""
    from onnx.reference.ops._gguf_codebooks import CODEBOOKS

    width, levels, bits, text = CODEBOOKS[f"{codebook}_grid"]
    stream = np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8), bitorder="little")
    rows = np.array(levels, np.int8)[stream.reshape(-1, width, bits) @ (1 << np.arange(bits))]
    return _flat(ops.take(ops.constant(rows), _flat(indices))).to(ops.F32)


def _with_signs(x: Tensor, signs: Tensor) -> Tensor:
    return ops.where(fields(signs, 1) > 0, -x, x)


def _with_parity(seven_bits: Tensor) -> Tensor:
    """The eighth sign makes the number of negative ones even."""
    signs = [bits | bits.bit_count() % 2 << 7 for bits in range(128)]
    return ops.take(ops.constant(signs, ops.I32), _flat(seven_bits))


def _with_sign_words(b: Tensor, x: Tensor, words: Tensor, unit: float) -> Tensor:
    """Each word has four times seven signs, and then a scale."""
    signs = _with_parity(words[..., None] >> ops.constant([0, 7, 14, 21], ops.I32) & 127)
    return _scaled(_half(b, 0) * ((words >> 28 & 15) + 0.5) * unit, _with_signs(x, signs))


@_format("iq2_xxs", 256, 66)
def _iq2_xxs(b: Tensor) -> Tensor:
    groups = _runs(b[:, 2:], 8)
    return _with_sign_words(b, _vectors("iq2xxs", groups[..., :4]), _words(groups[..., 4:], 4), 0.25)


@_format("iq3_xxs", 256, 98)
def _iq3_xxs(b: Tensor) -> Tensor:
    return _with_sign_words(b, _vectors("iq3xxs", b[:, 2:66]), _words(b[:, 66:], 4), 0.5)


@_format("iq2_xs", 256, 74)
def _iq2_xs(b: Tensor) -> Tensor:
    words = _words(b[:, 2:66], 2)
    codes = _with_signs(_vectors("iq2xs", words & 511), _with_parity(words >> 9))
    return _scaled(_half(b, 0) * (fields(b[:, 66:], 4) + 0.5) * 0.25, codes)


@_format("iq2_s", 256, 82)
def _iq2_s(b: Tensor) -> Tensor:
    codes = _with_signs(_vectors("iq2s", fields(b[:, 66:74], 2) << 8 | b[:, 2:34]), b[:, 34:66])
    return _scaled(_half(b, 0) * (fields(b[:, 74:], 4) + 0.5) * 0.25, codes)


@_format("iq3_s", 256, 110)
def _iq3_s(b: Tensor) -> Tensor:
    codes = _with_signs(_vectors("iq3s", fields(b[:, 66:74], 1) << 8 | b[:, 2:66]), b[:, 74:106])
    return _scaled(_half(b, 0) * (fields(b[:, 106:], 4) * 2 + 1), codes)


def _nudged(indices: Tensor, is_down: Tensor) -> Tensor:
    """Ternary vectors, moved up or down by an eighth."""
    vectors = _vectors("iq1s", indices).reshape([*is_down.shape, -1])
    return vectors + ops.where(is_down, -0.125, 0.125)[..., None]


@_format("iq1_s", 256, 50)
def _iq1_s(b: Tensor) -> Tensor:
    words = _words(b[:, 34:], 2)
    indices = fields(words, 3, 12) << 8 | b[:, 2:34]
    return _scaled(_half(b, 0) * ((words >> 12 & 7) * 2 + 1), _nudged(indices, words >> 15 > 0))


@_format("iq1_m", 256, 56)
def _iq1_m(b: Tensor) -> Tensor:
    """The block's own scale is spread over the top nibbles of the four words that hold the others."""
    nibbles, words = fields(b[:, 32:48], 4), _words(b[:, 48:], 2)
    scale = float_of((words >> 12 << ops.constant([0, 4, 8, 12], ops.I32)).sum(1, keepdims=True), ops.F16)
    return _scaled(
        scale * (fields(words, 3, 12) * 2 + 1), _nudged((nibbles & 7) << 8 | b[:, :32], nibbles > 7)
    )
