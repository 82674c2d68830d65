"""Every error that tmpatch raises on purpose."""

from __future__ import annotations

import os
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tmpatch.diagnose.findings import CheckResult
    from tmpatch.graph.node import Node
    from tmpatch.report import Report


class TmpatchError(Exception):
    """A fault in what the user gave us. The message names the cause and needs no traceback."""


class Unsupported(TmpatchError):
    """The model is valid, but cannot be expressed in IR that stock torch-mlir lowers."""


class NoGradient(Unsupported):
    """A gradient would pass through this node, which has none."""

    PREFACE = "a gradient cannot pass through it"

    def __init__(self, node: Node | None, why: str) -> None:
        super().__init__(f"{self.PREFACE}: {why}")
        self.node = node


class InvalidModel(TmpatchError):
    """The model breaks the ONNX specification, or the file is not a model."""


class NotInstalled(TmpatchError):
    """A back end's tools are missing."""


class RewriteError(TmpatchError):
    """Some nodes are blocked. `report` lists all of them."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return self.report.describe_blockers()


class CompileError(TmpatchError):
    """IREE cannot have the model. `result` has the findings, as `check` gives them."""

    def __init__(self, result: CheckResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        lines = [
            f"  {f'{found.op} node {found.nodes[0]!r}' if found.nodes else 'the model'}: {found.cause}"
            for found in self.result.findings
        ]
        return "\n".join([f"{self.result.model} does not compile:", *lines])


class InvalidInput(TmpatchError, ValueError):
    """A call's inputs have the wrong names, types, ranks or sizes."""


class RunError(TmpatchError, RuntimeError):
    """Compiled code stopped."""


class GuardError(RunError):
    """A guard stopped it, as for an index that is out of range."""


class ModelWarning(UserWarning):
    """The model breaks the ONNX specification in a way that onnxruntime accepts, and is read as there."""


class NotApplicable(Exception):
    """Raised by a rule to pass its node on, to the next rule or to stock."""


def describe_exception(error: BaseException) -> str:
    """One line for a fault in someone's code, with the last place outside tmpatch's own, if there is one."""
    package = str(Path(__file__).parent) + os.sep
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not frame.filename.startswith(package)] or stack
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}{place}"
