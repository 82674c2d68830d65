"""The nodes that stock takes to StableHLO rightly."""

from __future__ import annotations

from tmpatch import ops
from tmpatch_passes.targets.dataflow.trust import trust_stock
from tmpatch_passes.targets.stablehlo.target import stablehlo

trust_stock(
    stablehlo,
    (ops.F16, ops.BF16, ops.F32, ops.F64),
    also=("Div", "Sqrt", "Floor", "Ceil", "Round", "Relu", "PRelu", "Tan", "Asin", "Acos", "Atan"),
    otherwise="stock builds it from ops that it cannot lower to StableHLO, or lowers wrongly",
)
