"""Weights of a few bits, with a scale for each block. They stay packed in the IR, and are unpacked as it runs."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib import quantization
from tmpatch_passes.lib.bits import fields
from tmpatch_passes.lib.quantization import blockwise_product
from tmpatch_passes.lib.windows import along

rules = RuleSet(
    "decompose-microsoft-blockwise", "MatMulNBits, MatMulBnb4 and GatherBlockQuantized", "com.microsoft"
)

# The sixteen values of bitsandbytes' FP4 and NF4.
_BNB_LEVELS = {
    0: [sign * value / 12 for sign in (1, -1) for value in (0, 0.0625, 8, 12, 4, 6, 2, 3)],
    1: [
        -1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
    ],
}  # fmt: skip


def _check_blocks(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        raise Unsupported(f"onnxruntime defines weights of 2, 4 and 8 bits, not {bits}")
    if block_size < 16 or block_size.bit_count() != 1:
        raise InvalidModel(f"block_size must be a power of two from 16 on, not {block_size}")


def _with_depth(a: Tensor, depth: int) -> Tensor:
    return ops.with_shape(a, [*a.shape[:-1], depth]).widen()


@rules.rule("MatMulNBits", 1, name="matmul_nbits")
def matmul_nbits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    _check_blocks(bits, block_size)
    if weight_prepacked:
        raise Unsupported("its weights are laid out for one GPU; quantise the model with weight_prepacked=0")
    x, blocks = _with_depth(a, K), quantization.block_count(K, block_size)
    if 0 in b.shape:
        y = ops.full([*x.shape[:-1], N], 0, x.dtype)
    else:
        # These are the forms for which onnxruntime has an int8 kernel.
        has_kernel = (
            b.is_constant
            and groups is None
            and (zeros is None or zeros.dtype is ops.U8)
            and (bits > 2 or 32 <= block_size <= 128)
        )
        if accuracy_level == quantization.INT8_ACTIVATIONS and has_kernel:
            x = quantization.rounded_to_int8(x, min(block_size, quantization.LARGEST_INT8_BLOCK))
        b = b.reshape([N, blocks, block_size * bits // 8])
        scales, zeros = scales.reshape([N, blocks]).widen(), quantization.zero_points(zeros, N, blocks, bits)
        if groups is None:
            y = blockwise_product(x, b, scales, zeros, bits)
        else:
            codes, groups = fields(b, bits).reshape([N, -1])[:, :K], ops.clip(groups[:K], 0, blocks - 1)
            y = x @ ((codes - zeros[:, groups]) * scales[:, groups]).transpose([1, 0])
    return (y if bias is None else y + ops.with_shape(bias, [N]).widen()).to(a.dtype)


@rules.rule("MatMulBnb4", 1, name="matmul_bnb4")
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Its blocks run on from row to row, and the high half of a byte comes first."""
    _check_blocks(4, block_size)
    if quant_type not in _BNB_LEVELS:
        raise InvalidModel(f"quant_type must be 0 for FP4 or 1 for NF4, not {quant_type}")
    pairs = (
        b.reshape([quantization.block_count(N * K, 2), 1]).to(ops.I32) >> ops.constant([4, 0], ops.I32) & 15
    )
    levels = ops.take(ops.constant(_BNB_LEVELS[quant_type], ops.F32), pairs.reshape([-1])[: N * K])
    weights = (levels * quantization.repeated(scales.reshape([-1]).widen(), 0, block_size, N * K)).reshape(
        [N, K]
    )
    return (_with_depth(a, K) @ weights.transpose([1, 0]) if transB else _with_depth(a, N) @ weights).to(
        a.dtype
    )


@rules.rule("GatherBlockQuantized", 1)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """An index out of range gives zeros."""
    axis, blocked, is_packed = data.axis(gather_axis), data.axis(quantize_axis), data.dtype is ops.U8
    if not data.dtype.is_float:
        _check_blocks(bits, block_size)
    if scales.rank != data.rank or (is_packed and not axis < blocked == data.rank - 1):
        raise InvalidModel(
            f"{data} with the scales {scales} cannot be gathered along {axis} in blocks along {blocked}"
        )
    count, flat = data.shape[axis], indices.reshape([indices.size]).to(ops.I64)
    is_valid = (flat >= -count) & (flat < count)
    flat = ops.where(is_valid, ops.where(flat < 0, flat + count, flat), 0)
    codes = ops.take(data, flat, axis)
    codes = fields(codes, bits) if is_packed else codes

    def spread(per_block: Tensor, bits: int = 8) -> Tensor:
        if axis == blocked:
            return ops.take(per_block, flat / block_size, axis) if block_size else per_block
        picked = per_block if per_block.shape[axis] == 1 else ops.take(per_block, flat, axis)
        picked = picked if bits == 8 else ops.narrow(fields(picked, bits), -1, 0, scales.shape[-1])
        return (
            quantization.repeated(picked, blocked, block_size, codes.shape[blocked]) if block_size else picked
        )

    middle = ops.constant(1 << bits - 1) if is_packed else None
    y = quantization.dequantized(
        codes, spread(scales), middle if zeros is None else spread(zeros, bits if is_packed else 8)
    )
    y = ops.where(along(is_valid, axis, y.rank), y, 0)
    return y.reshape([*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :]]).to(scales.dtype)
