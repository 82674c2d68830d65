"""Ops on the bits of a tensor."""

from __future__ import annotations

from tmpatch import DType, InvalidModel, RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib import gguf
from tmpatch_passes.lib.bits import float_of, pattern_of, regrouped
from tmpatch_passes.lib.quantization import block_count

rules = RuleSet("decompose-onnx-packing", "BitCast, Pack, Unpack and DequantizePacked")


@rules.rule("BitCast", 26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = DType.from_onnx(to)
    if len({8 if each is ops.BOOL else each.bits for each in (x.dtype, dtype)}) > 1:
        raise InvalidModel(f"{x.dtype} and {dtype} differ in width")
    if dtype is x.dtype:
        return x
    pattern = pattern_of(x) if x.dtype.is_float else x
    if dtype.is_float:
        return float_of(pattern.to(ops.I64), dtype).to(dtype)
    return pattern.to(dtype)


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, list[int], int]:
    """The radix, the weight of each digit in a group, and the bits that a group takes."""
    if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
        return 1 << bits, [1], bits
    if bits is not None or radix is None or group_size is None:
        raise InvalidModel("it needs either bits, from 1 to 8, or both radix and group_size")
    if not (2 <= radix <= 256 and 1 <= group_size < 63 and radix**group_size < 2**63):
        raise InvalidModel(
            f"the radix must be from 2 to 256, and {radix} ** {group_size} from 2 to 2 ** 63 - 1"
        )
    return radix, [radix**digit for digit in range(group_size)], (radix**group_size - 1).bit_length()


@rules.rule("Pack", 29)
def pack(
    x: Tensor, *, axis: int, bits: int | None, group_size: int | None, output_type: int, radix: int | None
) -> Tensor:
    word, (_, weights, width) = DType.from_onnx(output_type), _grouping(bits, radix, group_size)
    groups = ops.moveaxis(x, axis, -1)
    *rows, length = groups.shape
    count = block_count(length, len(weights))
    if len(weights) > 1:
        digits = ops.pad(groups, [(0, count * len(weights) - length)]).reshape([*rows, count, len(weights)])
        groups = (digits.to(ops.I64) * ops.constant(weights, ops.I64)).sum(-1)
    words = regrouped(groups, width, word.bits, block_count(count * width, word.bits))
    return ops.moveaxis(words.to(word), -1, axis)


@rules.rule("Unpack", 29)
def unpack(
    x: Tensor, count: Tensor, *, axis: int, bits: int | None, group_size: int | None, radix: int | None
) -> Tensor:
    radix, weights, width = _grouping(bits, radix, group_size)
    words, length = ops.moveaxis(x, axis, -1), count.item()
    groups = block_count(length, len(weights))
    fits = ops.equal(block_count(groups * width, x.dtype.bits), words.shape[-1]) & (length >= 0)
    ops.require(fits, "count does not match the number of words")
    codes = regrouped(words, x.dtype.bits, width, groups)
    if len(weights) > 1:
        digits = codes[..., None] / ops.constant(weights, ops.I64) % radix
        codes = ops.narrow(digits.reshape([*words.shape[:-1], groups * len(weights)]), -1, 0, length)
    return ops.moveaxis(codes.to(ops.U8), -1, axis)


@rules.rule("DequantizePacked", 29)
def dequantize_packed(x: Tensor, *, format: str, output_dtype: int, shape: list[int]) -> Tensor:
    if format not in gguf.FORMATS:
        raise Unsupported(f"the format {format!r} is unknown")
    elements, size, decode = gguf.FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise InvalidModel(
            f"the shape {shape} must end in a multiple of {elements}, and have no negative size"
        )
    count, dtype = ops.product(shape) // elements, DType.from_onnx(output_dtype)
    blocks = ops.with_shape(x, [count * size]).reshape([count, size])
    return decode(blocks.to(ops.I32)).reshape(shape).to(dtype) if count else ops.full(shape, 0, dtype)
