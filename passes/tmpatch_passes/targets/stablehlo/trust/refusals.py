"""What stock cannot lower to StableHLO, and no spelling could avoid."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared
from tmpatch_passes.targets.dataflow.trust.refusals import PIN, are_static
from tmpatch_passes.targets.stablehlo.target import stablehlo


@stablehlo.refuses
def refusal(op: str, operands: Sequence[Declared], results: Sequence[Declared]) -> str | None:
    if op in ("aten.uniform", "aten.cumsum", "aten.sort") and not are_static(*results):
        return f"stock lowers {op} to StableHLO only for static shapes; {PIN}"
    if op == "aten.convolution" and not are_static(operands[1]):
        return f"stock lowers a convolution to StableHLO only with weights of a static shape; {PIN}"
    return None
