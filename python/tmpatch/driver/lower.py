"""From patched IR to a goal, in a child process, since stock can crash or hang."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from torch_mlir import ir

from tmpatch.backends.iree.params import Externalizing, externalize
from tmpatch.backends.mlir.pipeline import functions, hand_over, stock_context, write_module
from tmpatch.driver.goal import Goal
from tmpatch.driver.supervise import Progress
from tmpatch.errors import TmpatchError
from tmpatch.processes.isolate import Ending, Note, isolated
from tmpatch.targets.backend import Complaint

Result = TypeVar("Result")

_WRITING = "writing"


class StageFailure(TmpatchError):
    """The goal was not reached. The child's `ending` says how, and its last note at which stage."""

    def __init__(self, ending: Ending[Any]) -> None:
        super().__init__(ending)
        self.ending = ending

    def __str__(self) -> str:
        return self.ending.detail


@dataclass(frozen=True)
class Destination:
    """Scratch files, which the caller keeps only on success."""

    path: str
    name: str
    """What the user calls the output."""
    plan: Externalizing | None = None
    archive: str | None = None


def write_lowered(
    module: ir.Module,
    goal: Goal,
    destination: Destination,
    bytecode: bool,
    timeout: float | None,
    progress: Progress,
) -> None:
    """Raises `StageFailure`, and then the module is as it was."""

    def write(lowered: ir.Module) -> None:
        if destination.plan:
            externalize(lowered, destination.plan, destination.archive)
        try:
            with open(destination.path, "wb") as file:
                write_module(lowered, file, bytecode)
        except OSError as error:
            raise TmpatchError(f"cannot write {destination.name}: {error.strerror}") from None

    if goal.stop == "patched":
        progress(_WRITING)
        write(module)
    else:
        _lower_copy(module, goal, timeout, progress, write)


def try_lowering(module: ir.Module, goal: Goal, timeout: float | None, progress: Progress) -> list[Complaint]:
    """Where the result breaks its dialect's specification. Raises `StageFailure` if there is no result."""
    return _lower_copy(
        module, goal, timeout, progress, lambda lowered: [] if goal.stop else goal.backend.violations(lowered)
    )


def _lower_copy(
    module: ir.Module,
    goal: Goal,
    timeout: float | None,
    progress: Progress,
    use: Callable[[ir.Module], Result],
) -> Result:
    def work(goal: Goal, note: Note) -> Result:
        copy = hand_over(module, stock_context(casts=True))
        goal.reach(copy, note)
        note(_WRITING)
        return use(copy)

    size = sum(len(block.operations) for function in functions(module) for block in function.regions[0])
    # A few of stock's converters lean on the passes that the short pipeline leaves out.
    for each in dict.fromkeys([goal, goal.shortened(False)]):
        ending = isolated(partial(work, each), timeout=goal.seconds_for(size, timeout), on_note=progress)
        if _WRITING in ending.notes:
            return ending.result("writing the output")
    raise StageFailure(ending)
