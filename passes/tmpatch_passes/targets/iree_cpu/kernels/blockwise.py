"""Products with weights of 2, 4 or 8 bits that have a scale for each block. They are decoded in registers.

A lane of the packed weights is four bytes of one column. Each field of those bytes holds four consecutive rows.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from tmpatch import ops
from tmpatch_passes.targets.iree_cpu.kernels.dots import BYTES_PER_LANE, in_every_lane, plus_dots
from tmpatch_passes.targets.iree_cpu.kernels.formula import Formula
from tmpatch_passes.targets.iree_cpu.kernels.language import Buffer, Index, Int, Variable, Vector, least, loop
from tmpatch_passes.targets.iree_cpu.kernels.tiles import Matrices, Sums, Tile, add_products, by_tiles, flat

BLOCKS_PER_GROUP = 512


class Weights(NamedTuple):
    """Each is [panel, block, ..., column in the panel]."""

    codes: Any
    scales: Any
    zeros: Any
    """None for the middle code."""
    blocks: Any
    bits: Any
    block_size: Any

    def words(self, block: Index, k: Index, tile: Tile) -> list[Vector]:
        at = (block * self.block_size + k) // (32 // self.bits) * tile.width
        return [self.codes.load(at + n * tile.lanes, tile.lanes) for n in range(tile.vectors)]

    def per_column(self, block: Index, tile: Tile) -> tuple[list[Vector], list[Vector]]:
        """The scales and the zero points."""
        places = [block * tile.width + n * tile.lanes for n in range(tile.vectors)]
        middle = Vector.full(1 << self.bits - 1, ops.F32, tile.lanes)
        zeros = [
            middle if self.zeros is None else self.zeros.load(at, tile.lanes).to(ops.F32) for at in places
        ]
        return [self.scales.load(at, tile.lanes).to(ops.F32) for at in places], zeros


def blockwise_product(
    group: Int, y: Buffer, finish: Formula, size: Matrices, x: Buffer, w: Weights, *, tile: Tile
) -> None:
    """Of floats."""

    def multiply(_batch: Index, panel: Index, rows: Sequence[Index]) -> Sums:
        sums = tile.zeros(len(rows), ops.F32)
        for block in loop(0, w.blocks, 1, flat(sums)):
            scales, zeros = w.per_column(panel * w.blocks + block, tile)
            for k in loop(0, w.block_size, 32 // w.bits, flat(sums)):
                words = w.words(panel * w.blocks + block, k, tile)
                for field, byte in itertools.product(range(8 // w.bits), range(BYTES_PER_LANE)):
                    codes = [(word >> (8 * byte + field * w.bits)) & ((1 << w.bits) - 1) for word in words]
                    right = [
                        (code.to(ops.F32) - zero) * scale for code, zero, scale in zip(codes, zeros, scales)
                    ]
                    at = block * w.block_size + k + (field * BYTES_PER_LANE + byte)
                    lefts = (x.spread(row * w.blocks * w.block_size + at, tile.lanes) for row in rows)
                    add_products(sums, lefts, right)
        return sums

    by_tiles(group, y, finish, size, tile, ops.F32, multiply)


def blockwise_product_of_bytes(
    group: Int,
    y: Buffer,
    finish: Formula,
    size: Matrices,
    codes: Buffer,
    steps: Buffer,
    w: Weights,
    *,
    tile: Tile,
) -> None:
    """Of what `round_blocks` gives. Each block is summed in integers."""
    low_bits = int.from_bytes(bytes([(1 << w.bits) - 1] * BYTES_PER_LANE), "little", signed=True)

    def multiply(_batch: Index, panel: Index, rows: Sequence[Index]) -> Sums:
        sums = tile.zeros(len(rows), ops.F32)
        for block in loop(0, w.blocks, 1, flat(sums)):
            dots, blocks = tile.zeros(len(rows), ops.I32), [row * w.blocks + block for row in rows]
            for k in loop(0, w.block_size, 32 // w.bits, flat(dots)):
                words = w.words(panel * w.blocks + block, k, tile)
                for field in range(8 // w.bits):
                    right = [((word >> field * w.bits) & low_bits).bits_as(ops.U8) for word in words]
                    for own, totals in zip(blocks, dots):
                        left = in_every_lane(
                            codes, own * w.block_size + k + field * BYTES_PER_LANE, tile.lanes
                        )
                        for total, vector in zip(totals, right):
                            total.now = plus_dots(total.now, vector, left, are_small=w.bits < 8)
            scales, zeros = w.per_column(panel * w.blocks + block, tile)
            for own, totals, row_dots in zip(blocks, sums, dots):
                step, negated_sum = (steps.spread(own * 2 + i, tile.lanes) for i in (0, 1))
                for total, dot, scale, zero in zip(totals, row_dots, scales, zeros):
                    centred = dot.now.to(ops.F32).plus_product(zero, negated_sum)
                    total.now = total.now.plus_product(centred, step * scale)
        return sums

    by_tiles(group, y, finish, size, tile, ops.F32, multiply)


def round_blocks(
    group: Int, codes: Buffer, steps: Buffer, x: Buffer, count: Int, *, size: int, lanes: int
) -> None:
    """Each block as 127 steps up to its largest magnitude. `steps` gets that step, and minus the codes' sum."""
    zero = Vector.full(0, ops.F32, lanes)
    for block in loop(group * BLOCKS_PER_GROUP, least((group + 1) * BLOCKS_PER_GROUP, count)):
        peak, total = Variable(zero), Variable(zero)
        for k in loop(block * size, (block + 1) * size, lanes, [peak]):
            peak.now = peak.now.maximum(abs(x.load(k, lanes)))
        largest = peak.now.across(Vector.maximum)
        factor = ((zero + 127.0) / largest).where(largest.compare("gt", 0.0), 0.0)
        for k in loop(block * size, (block + 1) * size, lanes, [total]):
            rounded = (x.load(k, lanes) * factor).apply("math.roundeven")
            # A block that is not finite has a step that is not, whatever its codes.
            codes.store(k, rounded.where(abs(rounded).compare("le", 127.0), 0.0).to(ops.I32))
            total.now = total.now - rounded
        steps.store(block * 2, largest.picked([0]) / 127.0)
        steps.store(block * 2 + 1, total.now.folded(operator.add))
