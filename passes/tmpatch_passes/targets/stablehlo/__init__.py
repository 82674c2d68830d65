"""StableHLO, by torch-mlir."""

from tmpatch_passes.targets.stablehlo import spellings, trust
from tmpatch_passes.targets.stablehlo.target import stablehlo

__all__ = ["stablehlo"]
