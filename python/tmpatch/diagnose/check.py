"""List the ops that a model needs and everything that blocks it, by really lowering it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tmpatch.diagnose.examine import examine
from tmpatch.diagnose.findings import CheckResult
from tmpatch.diagnose.supervise import Progress, label, supervised
from tmpatch.pipeline import Target, require_target
from tmpatch.run.front import Front

if TYPE_CHECKING:
    from tmpatch.importer import Dims, InputShapes, Source
    from tmpatch.rewrite.registry import Rule


def check(
    model: Source,
    *,
    to: Target = "linalg",
    stock: bool = False,
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    rules: Sequence[Rule] = (),
    timeout: float | None = None,
    progress: Progress | None = None,
) -> CheckResult:
    """Check an ONNX model or an MLIR file. A file that is neither raises `TmpatchError`.

    `stock` gives the verdict without tmpatch's rules. `timeout` is the seconds after which one of stock's
    stages counts as hung; the default grows with the model.
    """
    require_target(to)
    front = Front(stock, rules, dims, input_shapes)
    return supervised(
        lambda say: examine(model, front, to, timeout, say), f"checking {label(model)}", progress
    )
