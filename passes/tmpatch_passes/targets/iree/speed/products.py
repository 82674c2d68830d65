"""Products of matrices whose first axis was merged from dynamic ones.

IREE fuses the tiling of an operand with the reshape that merged the axes, and then fails to compile that. A spare row
between the two keeps them apart.
"""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Dim, DType, NotApplicable, Size, Tensor, ops
from tmpatch_passes.targets.iree.speed.layout import plain
from tmpatch_passes.targets.iree.target import iree


@iree.spells("aten.mm")
def product(a: Tensor, b: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    rows, columns = shape
    _require_merged(rows)
    return ops.narrow(plain("mm", _with_spare(a), b, shape=[rows + 1, columns], dtype=dtype), 0, 0, rows)


@iree.spells("aten.bmm")
def products(a: Tensor, b: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    count, *matrix = shape
    _require_merged(count)
    y = plain("bmm", _with_spare(a), _with_spare(b), shape=[count + 1, *matrix], dtype=dtype)
    return ops.narrow(y, 0, 0, count)


def _require_merged(size: Size) -> None:
    terms = size.terms.items() if isinstance(size, Dim) else ()
    if not any(len(atoms) > 1 or (atoms and abs(factor) > 1) for atoms, factor in terms):
        raise NotApplicable


def _with_spare(x: Tensor) -> Tensor:
    return ops.concat([x, ops.full([1, *x.shape[1:]], 0, x.dtype)])
