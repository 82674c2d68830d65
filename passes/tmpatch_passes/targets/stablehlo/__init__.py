"""StableHLO, by torch-mlir."""

from tmpatch_passes.targets.stablehlo import elementwise, layout, randomness, refusals, trust  # noqa: F401  (each fills the target in)
from tmpatch_passes.targets.stablehlo.target import stablehlo

__all__ = ["stablehlo"]
