"""Neither dialect can stop a run, so what would be checked then is stated in the report."""

from __future__ import annotations

from tmpatch import NotApplicable, Size, ops
from tmpatch_passes.targets.dataflow.target import dataflow


@dataflow.spells(ops.require)
def require(condition: Size, message: str) -> None:
    if isinstance(condition, int):
        raise NotApplicable
    ops.assume(f'no run would raise the error "{message}"')
