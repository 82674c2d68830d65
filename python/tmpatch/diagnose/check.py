"""List the ops that a model needs and everything that blocks it, by really lowering it."""

from __future__ import annotations

from typing import Any

from tmpatch.diagnose.examine import examine
from tmpatch.diagnose.findings import CheckResult
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.options import Options, gather
from tmpatch.driver.supervise import Progress, label, supervised
from tmpatch.importer import Source


def check(
    model: Source, *, progress: Progress | None = None, options: Options | None = None, **keywords: Any
) -> CheckResult:
    """Check an ONNX model or an MLIR file. A file that is neither raises `TmpatchError`.

    The keywords are fields of `Options`. `to` is a target, or `torch`. Kept nodes are accepted.
    """
    chosen = gather(options, keywords)
    goal = choose_goal(chosen, ["torch"])
    goal.require_tools()
    return supervised(
        lambda say: examine(model, chosen, goal, say, around_kept=True), f"checking {label(model)}", progress
    )
