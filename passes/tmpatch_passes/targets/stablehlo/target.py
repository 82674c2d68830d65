"""The target itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tmpatch import StablehloBackend
from tmpatch_passes.targets.dataflow import dataflow
from tmpatch_passes.targets.linalg.target import ONNX_TO_TORCH, short_pipeline
from tmpatch_passes.targets.stablehlo.passes.division import keep_divisions

_TO_LINALG = (
    "func.func(stablehlo-aggressive-simplification),stablehlo-legalize-to-linalg,"
    "stablehlo-convert-to-signless,canonicalize"
)
# It cannot lower the ops that the others keep whole.
_BACKEND = StablehloBackend(
    to_torch=ONNX_TO_TORCH,
    from_torch="torch-backend-to-stablehlo-backend-pipeline",
    to_linalg=_TO_LINALG,
    short_to_torch=short_pipeline(),
)
# The whole pipeline goes on to check that no torch op is left. Its pass from CHLO cannot be named by itself.
_PARTLY_FROM_TORCH = "func.func(convert-torch-to-stablehlo,canonicalize,cse)"


def _backend(options: Mapping[str, Any]) -> StablehloBackend:
    backend = replace(_BACKEND, runner=options["runner"])
    return replace(backend, from_torch=_PARTLY_FROM_TORCH, is_partial=True) if options["partial"] else backend


stablehlo = dataflow.derive(
    "stablehlo", summary="StableHLO, by torch-mlir", backend=_backend, passes=[keep_divisions]
)
