"""One model through an importer, stock's pipelines and a back end, in a child process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import onnx
from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import hand_over, stock_context, stock_import
from tmpatch.driver.goal import Goal, choose_goal
from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import import_and_rewrite, warm_up
from tmpatch.errors import InvalidModel, TmpatchError, Unsupported
from tmpatch.graph.arrays import numpy_type
from tmpatch.graph.interface import Crossing, Interface
from tmpatch.processes.isolate import Ending, Note, isolated
from tmpatch.report import Report
from tmpatch.targets.backend import Call, Complaint, LoweringError
from tmpatch.targets.target import Target
from tmpatch.testing.compare import Tolerance, first_mismatch, with_sign_of
from tmpatch.testing.inputs import runtime_inputs

Status = Literal["right", "ran", "lowered", "wrong", "refused", "failed", "crashed", "hung"]

DEFAULT_TIMEOUT = 60.0
"""Seconds for each stage."""
TMPATCH = Options(full_pipeline=True)
STOCK = Options(stock=True)


@dataclass(frozen=True, eq=False)
class Case:
    """Without `feeds` the model is only lowered. Without `expected` it is run, and the outputs returned."""

    name: str
    model: onnx.ModelProto | bytes
    """Or MLIR bytecode, which goes straight to stock."""
    feeds: Mapping[str, np.ndarray] | None = None
    expected: Sequence[np.ndarray] | None = None
    tolerance: Tolerance | None = None
    to: str | Target | Goal | None = None
    """Whose back end it takes, by default as the options say; or `torch`, which cannot be run."""
    reruns: Sequence[tuple[Mapping[str, np.ndarray], Sequence[np.ndarray] | None]] = ()
    """Further feeds for the same compiled code, each with what is expected."""
    slack: Sequence[np.ndarray] | None = None
    """For each output, how far each element may be off beside the tolerance. Infinity leaves it unjudged."""

    @property
    def runs(self) -> list[Case]:
        """A case for each set of feeds."""
        pairs = [(self.feeds, self.expected), *self.reruns]
        return [replace(self, feeds=feeds, expected=expected, reruns=()) for feeds, expected in pairs]

    def goal(self, options: Options) -> Goal:
        if isinstance(self.to, Goal):
            return self.to
        if self.to is not None:
            options = replace(options, to=self.to, target=options.served if self.to == "torch" else None)
        return choose_goal(options, ["torch"])

    def arguments(self, report: Report) -> list[np.ndarray]:
        """The tensors that the function takes, given the report of its import."""
        return Crossing(report.interface).arguments(self.values) if report.interface else self.values

    @property
    def values(self) -> list[Any]:
        feeds = self.feeds or {}
        if isinstance(self.model, bytes):
            return list(feeds.values())
        names = [value.name for value in runtime_inputs(self.model)]
        if missing := [name for name in names if name not in feeds]:
            raise TmpatchError(f"no value for input {missing[0]!r}")
        return [feeds[name] for name in names]


@dataclass(frozen=True)
class Outcome:
    """`refused` is a diagnostic from tmpatch; `failed` is any other error, a broken rule included."""

    status: Status
    stage: str
    """The last one begun: import, to-torch, to-linalg (or another dialect) or run."""
    detail: str = ""
    report: Report = field(default_factory=Report)
    outputs: list[np.ndarray] | None = None
    complaints: Sequence[Complaint] = ()
    """The errors of stock's passes, if those failed."""
    earlier: Sequence[list[np.ndarray]] = ()
    """The outputs of the runs before the one that this speaks of: the last, or the first to go wrong."""

    @property
    def ok(self) -> bool:
        return self.status in ("right", "ran", "lowered")

    @property
    def all_outputs(self) -> list[list[np.ndarray]]:
        """Of each run that ended."""
        return [*self.earlier, *([] if self.outputs is None else [self.outputs])]

    def __str__(self) -> str:
        return self.status if self.ok else f"{self.status} at {self.stage}: {self.detail}"


def run_trial(case: Case, options: Options = TMPATCH, *, timeout: float = DEFAULT_TIMEOUT) -> Outcome:
    """For many cases, `tmpatch.testing.batch.run_trials` is several times faster."""
    warm_up(options)
    outcome = outcome_of(isolated(lambda note: attempt(case, options, note), timeout=timeout))
    return with_fallback(case, options, outcome, timeout)


def with_fallback(case: Case, options: Options, outcome: Outcome, timeout: float) -> Outcome:
    """What the short pipeline does not lower takes the full one: a few of stock's converters lean on that."""
    goal = case.goal(options)
    if outcome.ok or not goal.is_short or not outcome.stage.startswith("to-"):
        return outcome
    return run_trial(replace(case, to=goal.shortened(False)), options, timeout=timeout)


def import_case(
    model: onnx.ModelProto | bytes, options: Options = TMPATCH, context: ir.Context | None = None
) -> tuple[ir.Module, Report]:
    """Blockers are in the report, not raised. Bytecode has been imported already."""
    if isinstance(model, bytes):
        context = context or stock_context(casts=True)
        context.allow_unregistered_dialects |= (
            b"global.load" in model or b"workgroup.id" in model or b"optimization_barrier" in model
        )  # IREE's own ops
        return ir.Module.parse(model, context), Report()
    if options.stock:
        return stock_import(model, context), Report()
    return import_and_rewrite(model, options, context)


def attempt(case: Case, options: Options, note: Note) -> Outcome:
    """The trial itself, in this process. It notes each stage's name, and the report of the import."""
    note("import")
    module, report = import_case(case.model, options)
    if report.blockers:
        return blocked(report)
    note(report)
    goal = case.goal(options)
    if not isinstance(case.model, bytes):
        module = hand_over(module, stock_context(casts=True))
    load = goal.reach(module, note)
    if load is None or case.feeds is None:
        return Outcome("lowered", goal.stage, report=report)
    note("run")
    return judged_runs(case, load(case.arguments(report)), report, note)


def blocked(report: Report) -> Outcome:
    broken = any(blocker.kind == "rule-error" for blocker in report.blockers)
    return Outcome("failed" if broken else "refused", "import", report.describe_blockers(), report)


def judged_runs(case: Case, call: Call, report: Report, note: Note = lambda outputs: None) -> Outcome:
    """Call compiled code on each of the case's feeds. The outputs of all runs but the last are noted."""
    earlier: list[list[np.ndarray]] = []
    for run in case.runs:
        outcome = judged(run, _called(call, run.values, report.interface), report)
        if not outcome.ok or len(earlier) == len(case.reruns):
            break
        earlier.append(outcome.outputs or [])
        note(earlier[-1])
    return replace(outcome, earlier=earlier)


def _called(call: Call, values: list[Any], interface: Interface | None) -> list[Any]:
    if interface is None:
        return call(values)
    crossing = Crossing(interface)
    return crossing.results(call(crossing.arguments(values)))


def judged(case: Case, outputs: list[np.ndarray], report: Report) -> Outcome:
    outputs = _with_declared_signs(outputs, case.model)
    if case.expected is None:
        return Outcome("ran", "run", "", report, outputs)
    mismatch = first_mismatch(outputs, case.expected, case.tolerance, case.slack)
    return Outcome("wrong" if mismatch else "right", "run", mismatch or "", report, outputs)


def _with_declared_signs(outputs: list[np.ndarray], model: onnx.ModelProto | bytes) -> list[np.ndarray]:
    """Compiled code returns integers without a sign."""
    if isinstance(model, bytes) or len(outputs) != len(model.graph.output):
        return outputs
    codes = [value.type.tensor_type.elem_type for value in model.graph.output]
    return [
        with_sign_of(output, numpy_type(code)) if code else output for output, code in zip(outputs, codes)
    ]


def outcome_of(ending: Ending[Outcome]) -> Outcome:
    """What became of an `attempt` in a child."""
    if ending.value is not None:
        return ending.value
    stage = next((note for note in reversed(ending.notes) if isinstance(note, str)), "import")
    report = next((note for note in ending.notes if isinstance(note, Report)), Report())
    earlier = [note for note in ending.notes if isinstance(note, list)]
    if ending.how in ("crashed", "hung"):
        return Outcome(ending.how, stage, ending.detail, report, earlier=earlier)
    if isinstance(ending.error, LoweringError):
        return Outcome("failed", stage, ending.detail, report, complaints=ending.error.complaints)
    refused = stage == "import" and isinstance(ending.error, (Unsupported, InvalidModel))
    return Outcome("refused" if refused else "failed", stage, ending.detail, report, earlier=earlier)
