"""From patched IR to a goal, in a child process, since stock can crash or hang."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from torch_mlir import ir

from tmpatch.backends.iree.params import Externalizing, externalize
from tmpatch.backends.mlir.pipeline import entry_function, functions, write_module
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


@dataclass(frozen=True)
class Form:
    """How the module is written."""

    bytecode: bool = False
    entry: str | None = None
    """Another name for the public function."""
    locations: bool = False
    """Whether text has the names of inputs and nodes. Bytecode always has."""
    portable: str | None = None
    """The version of a portable artifact; empty for the back end's choice."""


def write_lowered(
    module: ir.Module,
    goal: Goal,
    destination: Destination,
    form: Form,
    timeout: float | None,
    progress: Progress,
) -> list[Complaint]:
    """As `try_lowering`. Only a result without complaints is written."""

    def write(lowered: ir.Module) -> list[Complaint]:
        if not goal.stop and (violations := goal.backend.violations(lowered)):
            return violations
        is_finished = not goal.stop and not goal.backend.is_partial
        if entry := form.entry or (goal.backend.entry if is_finished else None):
            entry_function(lowered).attributes["sym_name"] = ir.StringAttr.get(entry, lowered.context)
        if destination.plan:
            externalize(lowered, destination.plan, destination.archive)
        is_generic = goal.backend.prints_generic_form and is_finished
        printing = {"enable_debug_info": form.locations, "print_generic_op_form": is_generic}
        try:
            with open(destination.path, "wb") as file:
                if form.portable is None:
                    write_module(lowered, file, form.bytecode, printing)
                else:
                    file.write(goal.backend.portable(lowered, form.portable))
        except OSError as error:
            raise TmpatchError(f"cannot write {destination.name}: {error.strerror}") from None
        return []

    if goal.stop == "patched":
        progress(_WRITING)
        return write(module)
    return _lower_in_child(module, goal, timeout, progress, write)


def try_lowering(module: ir.Module, goal: Goal, timeout: float | None, progress: Progress) -> list[Complaint]:
    """Where the result breaks its dialect's specification. Raises `StageFailure` if there is no result."""
    return _lower_in_child(
        module, goal, timeout, progress, lambda lowered: [] if goal.stop else goal.backend.violations(lowered)
    )


def _lower_in_child(
    module: ir.Module,
    goal: Goal,
    timeout: float | None,
    progress: Progress,
    use: Callable[[ir.Module], Result],
) -> Result:
    def work(goal: Goal, note: Note) -> Result:
        goal.reach(module, note)  # The child changes only its own copy.
        note(_WRITING)
        return use(module)

    size = sum(len(block.operations) for function in functions(module) for block in function.regions[0])
    # A few of stock's converters lean on the passes that the short pipeline leaves out.
    for each in dict.fromkeys([goal, goal.shortened(False)]):
        ending = isolated(partial(work, each), timeout=goal.seconds_for(size, timeout), on_note=progress)
        if _WRITING in ending.notes:
            return ending.result("writing the output")
    raise StageFailure(ending)
