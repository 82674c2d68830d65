"""What TOSA and StableHLO share: loops are unrolled, branches are selects, and the rest is built from simple ops."""

from tmpatch_passes.targets.dataflow import spellings, trust
from tmpatch_passes.targets.dataflow.target import dataflow

__all__ = ["dataflow"]
