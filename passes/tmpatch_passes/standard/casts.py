"""Conversions between element types."""

from __future__ import annotations

import numpy as np

from tmpatch import DType, InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.small_floats import round_to

rules = RuleSet("decompose-onnx-casts", "Cast, CastLike, and constants of narrow types")


@rules.rule("Cast", (6, 9, 13, 19, 21, 23, 24, 25, 28))
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = DType.from_onnx(to)
    if dtype.is_narrow and dtype.is_float and dtype is not x.dtype:
        return round_to(x, dtype, saturate, round_mode)
    if dtype.is_narrow and dtype.is_integer and x.dtype.is_float:
        # ONNX's notes on the 4-bit and 2-bit types ask for this, where wider integers drop the fraction.
        return ops.rint(x.widen()).to(ops.I32).to(dtype)
    return x.to(dtype)


@rules.rule("Cast", 1)
def cast_by_name(x: Tensor, *, to: str) -> Tensor:
    import onnx

    if to not in onnx.TensorProto.DataType.keys():  # noqa: SIM118  (it is no dict)
        raise InvalidModel(f"{to!r} is not an ONNX element type")
    return ops.onnx("Cast", x, to=onnx.TensorProto.DataType.Value(to))


@rules.rule("CastLike", (15, 19, 21, 23, 24, 25))
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=like.dtype.code, saturate=saturate, round_mode=round_mode)


@rules.rule("FromBytes", 1, domain="tmpatch")
def from_bytes(packed: Tensor, *, to: int, shape: list[int]) -> Tensor:
    """How the importer spells a constant of a narrow type, so that its bytes are never expanded in the IR."""
    dtype, count = DType.from_onnx(to), ops.product(shape)
    codes = packed
    if dtype.bits == 6:
        # Four codes in three bytes, lowest bits first.
        triples = ops.pad(packed, [(0, -packed.size % 3)]).reshape([-1, 3]).to(ops.I32)
        words = triples[:, :1] | triples[:, 1:2] << 8 | triples[:, 2:] << 16
        codes = words >> ops.constant([0, 6, 12, 18], ops.I32) & 63
    elif dtype.bits < 8:
        codes = packed[:, None] >> ops.constant(np.arange(0, 8, dtype.bits), ops.U8)
    codes = codes.reshape([codes.size])[:count].reshape(shape)
    if dtype.is_integer:
        return codes.to(dtype)
    values = np.arange(1 << dtype.bits, dtype=np.uint8).view(dtype.numpy)
    return ops.take(ops.constant(values, ops.F32), codes & (1 << dtype.bits) - 1).to(dtype)
