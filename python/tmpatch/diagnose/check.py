"""List the ops that a model needs and everything that blocks it, by really lowering it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tmpatch.diagnose.examine import examine
from tmpatch.diagnose.findings import CheckResult
from tmpatch.driver.goal import choose_goal, require_tools
from tmpatch.driver.options import Front
from tmpatch.driver.supervise import Progress, label, supervised

if TYPE_CHECKING:
    from tmpatch.driver.choices import Names
    from tmpatch.files import StrPath
    from tmpatch.importer import Constants, Dims, InputShapes, Source
    from tmpatch.rewrite.registry import Plugin
    from tmpatch.targets.target import Target


def check(
    model: Source,
    *,
    to: str | Target | None = None,
    target: str | Target | None = None,
    keep: Names = (),
    expand: Names = (),
    stock: bool = False,
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    rules: Sequence[Plugin] = (),
    timeout: float | None = None,
    progress: Progress | None = None,
    full_pipeline: bool = False,
    constants: Constants | None = None,
    independent_dims: bool = False,
    guards: bool = True,
    data_dir: StrPath | None = None,
    strict: bool = False,
) -> CheckResult:
    """Check an ONNX model or an MLIR file. A file that is neither raises `TmpatchError`.

    `to` is a target, or `torch`, and then `target` may say whom the rules serve. Kept nodes are accepted.
    `stock` gives the verdict without tmpatch's rules. `timeout` is the seconds after which one of stock's
    stages counts as hung; the default grows with the model.
    """
    goal = choose_goal(to, rules, target=target, stops=["torch"]).shortened(not (full_pipeline or stock))
    require_tools(goal)
    front = Front(
        stock,
        rules,
        dims,
        input_shapes,
        goal.target,
        keep,
        expand,
        constants=constants,
        independent_dims=independent_dims,
        guards=guards,
        data_dir=data_dir,
        strict=strict,
    )
    return supervised(
        lambda say: examine(model, front, goal, timeout, say, around_kept=True, validates=True),
        f"checking {label(model)}",
        progress,
    )
