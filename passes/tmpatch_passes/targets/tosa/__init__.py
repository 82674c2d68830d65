"""TOSA, by torch-mlir."""

from tmpatch_passes.targets.tosa import (  # noqa: F401  (each fills the target in)
    casts,
    division,
    elementwise,
    layout,
    precision,
    quantization,
    reductions,
    refusals,
    trust,
    windows,
)
from tmpatch_passes.targets.tosa.target import tosa

__all__ = ["tosa"]
