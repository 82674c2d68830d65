"""Batches of products whose number was merged from several axes, as attention's heads are with a dynamic batch.

IREE fuses the tiling of such an operand with the reshape that merged the axes, and then fails to compile that, which
would cost the whole model its tiling. It leaves a product with two dynamic batch axes untiled.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tmpatch import Dim, DType, NotApplicable, Size, Tensor, ops
from tmpatch.targets import LARGEST_SIZE
from tmpatch_passes.targets.iree_cpu.target import iree_cpu


@iree_cpu.spells("aten.bmm")
def untiled_products(a: Tensor, b: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    count, *matrix = shape
    if not isinstance(count, Dim) or not dtype.is_float:
        raise NotApplicable
    heads = math.gcd(*count.terms.values())
    if heads == 1 and all(len(atoms) < 2 for atoms in count.terms):
        raise NotApplicable
    batch = count // heads
    # As many as there are, but IREE cannot tell.
    hidden = heads - batch // LARGEST_SIZE
    a, b = (ops.narrow(x.reshape([batch, heads, *x.shape[1:]]), 1, 0, hidden) for x in (a, b))
    y = ops.aten("matmul", a, b, shape=[batch, hidden, *matrix], dtype=dtype)
    return ops.aten("slice.Tensor", y, 1, 0, heads, 1, shape=[batch, heads, *matrix], dtype=dtype).reshape(
        shape
    )
