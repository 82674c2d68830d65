"""Random numbers."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from tmpatch import DType, Size, Tensor, ops
from tmpatch.targets import Block, current_block, plain
from tmpatch_passes.lib.windows import along
from tmpatch_passes.targets.stablehlo.target import stablehlo


@stablehlo.spells("aten.uniform")
def uniform(like: Tensor, *bounds: object, shape: Sequence[Size], dtype: DType) -> Tensor:
    """MLIR and IREE give every `stablehlo.rng` the same few patterns, so each is turned by offsets of its own.

    A true generator's numbers stay uniform and independent by that.
    """
    place = f"{current_block().location} {[len(block.ops) for block in _open_blocks()]}"
    offsets = np.random.default_rng(zlib.crc32(place.encode()))
    u = plain("uniform", like, *bounds, shape=shape, dtype=dtype) + offsets.random()
    for axis, size in enumerate(shape):
        if isinstance(size, int):
            u = u + along(ops.constant(offsets.random(size), dtype), axis, len(shape))
    return u - ops.floor(u)


def _open_blocks() -> Iterator[Block]:
    block: Block | None = current_block()
    while block is not None:
        yield block
        block = block.parent
