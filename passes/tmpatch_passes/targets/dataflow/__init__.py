"""What TOSA and StableHLO share: loops are unrolled, branches are selects, and the rest is built from simple ops."""

from tmpatch_passes.targets.dataflow import (  # noqa: F401  (each fills the target in)
    assumptions,
    constants,
    control_flow,
    declared,
    elementwise,
    ordering,
    refusals,
    regions,
    sizes,
    slicing,
    windows,
)
from tmpatch_passes.targets.dataflow.target import dataflow

__all__ = ["dataflow"]
