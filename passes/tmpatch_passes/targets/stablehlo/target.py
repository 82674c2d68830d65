"""The target itself."""

from __future__ import annotations

from tmpatch.rewrite.target import Route
from tmpatch_passes.targets.dataflow import dataflow
from tmpatch_passes.targets.linalg.target import ONNX_TO_TORCH, short_pipeline

_TO_LINALG = (
    "func.func(stablehlo-aggressive-simplification),stablehlo-legalize-to-linalg,"
    "stablehlo-convert-to-signless,canonicalize"
)

stablehlo = dataflow.derive(
    "stablehlo",
    summary="StableHLO, by torch-mlir",
    # It cannot lower the ops that the others keep whole.
    route=Route(
        "stablehlo",
        ONNX_TO_TORCH,
        "torch-backend-to-stablehlo-backend-pipeline",
        _TO_LINALG,
        short_to_torch=short_pipeline(),
    ),
)
