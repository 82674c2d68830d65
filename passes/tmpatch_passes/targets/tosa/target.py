"""The target itself."""

from __future__ import annotations

from tmpatch.rewrite.target import Route
from tmpatch_passes.targets.dataflow import dataflow

_TO_LINALG = (
    "func.func(tosa-to-arith,tosa-to-scf,tosa-optional-decompositions,tosa-to-linalg-named,tosa-to-linalg,"
    "tosa-to-tensor,tosa-to-arith{include-apply-rescale=true}),canonicalize"
)

tosa = dataflow.derive(
    "tosa",
    summary="TOSA, by torch-mlir",
    route=Route("tosa", dataflow.route.to_torch, "torch-backend-to-tosa-backend-pipeline", _TO_LINALG),
)
