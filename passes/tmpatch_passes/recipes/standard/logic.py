"""Comparisons, selection, and logical and bitwise ops."""

from __future__ import annotations

from tmpatch.testing import Draw, from_schema, recipe
from tmpatch_passes.recipes.lib.elementwise import binary

schema_driven = recipe("""BitwiseAnd BitwiseNot BitwiseOr BitwiseXor GreaterOrEqual IsInf IsNaN LessOrEqual Not
    Where""")(from_schema)

binary_ops = recipe("And Or Xor Equal Less Greater")(binary)


@recipe("BitShift")
def bit_shift(d: Draw) -> None:
    shape, dtype = d.shape(), d.dtype()
    bits = 8 * dtype.itemsize
    amounts = d.values(d.broadcastable(shape), dtype, *((-2, bits + 2) if d.version >= 28 else (0, bits - 1)))
    d.node(d.awkward(d.broadcastable(shape), dtype), amounts, direction=d.pick("LEFT", "RIGHT"))
