"""The nodes that stock takes to TOSA rightly and validly."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.targets.dataflow.trust import trust_stock
from tmpatch_passes.targets.tosa.target import tosa

trust_stock(
    tosa, [ops.F32], otherwise="stock builds it from ops that TOSA lacks, or that are wrong or invalid there"
)


@tosa.fails("Constant", "stock's unsigned constants do not verify in TOSA")
def is_unsigned(*, results: Sequence[Tensor]) -> bool:
    return results[0].dtype.is_unsigned
