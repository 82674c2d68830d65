"""The nodes that stock takes to TOSA rightly and validly."""

from __future__ import annotations

from tmpatch import ops
from tmpatch_passes.targets.dataflow.trust import trust_stock
from tmpatch_passes.targets.tosa.target import tosa

trust_stock(
    tosa, [ops.F32], otherwise="stock builds it from ops that TOSA lacks, or that are wrong or invalid there"
)
