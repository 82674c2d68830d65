"""MatMulNBits, on weights that stay as narrow as they are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tmpatch import DType, NotApplicable, Tensor, ops
from tmpatch_passes.lib.quantization import INT8_ACTIVATIONS, LARGEST_INT8_BLOCK
from tmpatch_passes.targets.iree_cpu.fusion.expressions import Expression, as_tensor
from tmpatch_passes.targets.iree_cpu.fusion.heavy import Heavy, packed
from tmpatch_passes.targets.iree_cpu.fusion.products import in_panels
from tmpatch_passes.targets.iree_cpu.fusion.views import View
from tmpatch_passes.targets.iree_cpu.kernels import blockwise
from tmpatch_passes.targets.iree_cpu.kernels.dots import BYTES_PER_LANE
from tmpatch_passes.targets.iree_cpu.kernels.language import ceil_div
from tmpatch_passes.targets.iree_cpu.kernels.launch import Fixed, Result, launch
from tmpatch_passes.targets.iree_cpu.kernels.machine import machine
from tmpatch_passes.targets.iree_cpu.kernels.tiles import best_tile, matrices
from tmpatch_passes.targets.iree_cpu.target import iree_cpu

# Each sum has an integer and a float register.
_ROWS_IN_INTEGERS = 4


@dataclass(frozen=True)
class _Stored:
    """The weights as the model has them: [columns, blocks, ...]."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    columns: int
    blocks: int
    block_size: int
    bits: int


@iree_cpu.spells("onnx.com.microsoft.MatMulNBits")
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
    rule: Callable[..., Tensor],
) -> Tensor:
    like = rule(a, b, scales, zeros, groups, bias)  # It refuses what is invalid.
    are_weights = all(x is None or x.is_constant for x in (b, scales, zeros))
    if (
        not are_weights
        or groups is not None
        or 0 in (*like.shape, K)
        or not {a.dtype, scales.dtype} <= {ops.F32, ops.F16}
    ):
        raise NotApplicable
    in_integers = accuracy_level == INT8_ACTIVATIONS and (zeros is None or zeros.dtype is ops.U8)
    in_integers &= bits > 2 or 32 <= block_size <= 128
    if in_integers and block_size > LARGEST_INT8_BLOCK:
        raise NotApplicable
    x = ops.pad(ops.with_shape(a, [*a.shape[:-1], K]).widen(), [(0, -K % block_size)])
    weights = _Stored(b, scales, zeros, N, ceil_div(K, block_size), block_size, bits)
    y = Heavy(_multiply)(x, weights, in_integers, shape=like.shape)
    return (y if bias is None else y + ops.with_shape(bias, [N]).widen()).to(a.dtype)


def _multiply(finish: Expression, x: View, w: _Stored, in_integers: bool) -> Tensor:
    rows, tile = ops.product(x.shape[:-1]), best_tile(w.columns)
    formula, kernel, left = finish.formula(rows, w.columns), blockwise.blockwise_product, [as_tensor(x)]
    if in_integers:
        count = rows * w.blocks
        results = Result([count * w.block_size], ops.I8), Result([count * 2], ops.F32)
        groups = ceil_div(count, blockwise.BLOCKS_PER_GROUP)
        left = launch(
            blockwise.round_blocks, groups, *results, *left, count, size=w.block_size, lanes=machine().lanes
        )
        kernel, tile = blockwise.blockwise_product_of_bytes, tile._replace(rows=_ROWS_IN_INTEGERS)  # type: ignore[assignment]
    size = matrices(rows, w.columns, x.shape[-1], tile)
    return launch(
        kernel, size.groups(1, tile), finish.result, formula, size, *left, _packed(w, tile.width), tile=tile
    )[0]


def _packed(w: _Stored, width: int) -> blockwise.Weights:
    def in_panels_of(x: Tensor, load: Callable[[], np.ndarray], rows: int, dtype: DType) -> Tensor:
        size = rows * ceil_div(w.columns, width) * width
        return packed((x.value, width), lambda: in_panels(load().T[None], width), size, dtype)

    def words() -> np.ndarray:
        codes = _fields(w.codes.load(), w).reshape(w.columns, -1, 8 // w.bits, BYTES_PER_LANE)
        shifts = np.arange(0, 8, w.bits, dtype=np.uint8)[:, None]
        return np.bitwise_or.reduce(codes << shifts, 2).view("<i4")[..., 0]

    def per_block(x: Tensor) -> Tensor:
        def load() -> np.ndarray:
            values = x.load() if x.dtype.is_float else _fields(x.load(), w)
            return values.reshape(w.columns, -1)[:, : w.blocks]

        return in_panels_of(x, load, w.blocks, x.dtype)

    codes = in_panels_of(w.codes, words, w.blocks * w.block_size * w.bits // 32, ops.I32)
    zeros = None if w.zeros is None else per_block(w.zeros)
    return blockwise.Weights(codes, per_block(w.scales), zeros, w.blocks, Fixed(w.bits), Fixed(w.block_size))


def _fields(packed_bytes: np.ndarray, w: _Stored) -> np.ndarray:
    """For each column, the lowest bits first."""
    shifts = np.arange(0, 8, w.bits, dtype=np.uint8)
    fields: np.ndarray = packed_bytes.reshape(w.columns, -1, 1) >> shifts & np.uint8((1 << w.bits) - 1)
    return fields.reshape(w.columns, -1)
