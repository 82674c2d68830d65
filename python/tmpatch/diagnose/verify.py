"""Compile and run a model, compare it with onnxruntime, and trace a wrong number to its node."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import onnx

from tmpatch.diagnose.compiled_file import pinned_shapes, run_vmfb
from tmpatch.diagnose.datasets import Feeds
from tmpatch.diagnose.divergence import Divergence, Tracer, oracle_fault
from tmpatch.diagnose.examine import examine
from tmpatch.diagnose.experiment import Experiment
from tmpatch.diagnose.findings import Finding
from tmpatch.diagnose.gradient_graphs import claims_of
from tmpatch.diagnose.gradient_judge import DIFFERENCES
from tmpatch.diagnose.judge import Verdict
from tmpatch.diagnose.subject import Answers, Inputs, Subject, load_subject
from tmpatch.driver.compile import for_compiling
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.options import Options, gather
from tmpatch.driver.supervise import Progress, label, supervised
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.importer import Source
from tmpatch.report import Lapse, Report
from tmpatch.testing.compare import Comparison
from tmpatch.testing.oracles import RUNNERS, OracleError
from tmpatch.testing.trial import Case, Outcome, run_trial

Status = Literal["right", "wrong", "blocked", "failed", "crashed", "hung", "oracle-fault"]


@dataclass(frozen=True)
class VerifiedRun:
    """One set of inputs."""

    inputs: str
    """Their file, or the sizes that were made up."""
    status: Status
    outputs: tuple[Comparison, ...] = ()


@dataclass(frozen=True)
class VerifyResult:
    model: str
    ok: bool
    status: Status
    """`blocked` if it does not lower, and then `findings` say why. `failed`, `crashed` and `hung` are faults of
    the run. `oracle-fault` is a difference at a node on which the oracle is known to be wrong."""
    detail: str = ""
    oracle: str = ""
    outputs: tuple[Comparison, ...] = ()
    divergence: Divergence | None = None
    findings: tuple[Finding, ...] = ()
    to: str = "linalg"
    runs: tuple[VerifiedRun, ...] = ()
    """Up to the first that goes wrong. `outputs` are that one's, or else the first one's."""
    notes: tuple[str, ...] = ()
    """Where the comparison was not the plain one of the file, as it is, on both sides."""
    warnings: tuple[str, ...] = ()
    """As in `check`."""
    ran_on: str = "linalg"
    """`linalg` for MLIR's own JIT, `iree`, `xla`, or `arm` for TOSA's reference model."""


def verify(
    model: Source,
    inputs: Inputs = None,
    *,
    seed: int = 0,
    keep_dynamic: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    vmfb: StrPath | None = None,
    progress: Progress | None = None,
    options: Options | None = None,
    **keywords: Any,
) -> VerifyResult:
    """Compare every output. `inputs` are arrays by name, an .npz, a test_data_set folder, or a list of those.

    Without any, they are made up at several sizes. `vmfb` is a file from `compile` to check against the model.
    With `keep_dynamic`, `dims` and `input_shapes` only size the inputs, and the IR stays dynamic.
    The other keywords are fields of `Options`.
    """
    chosen = gather(options, keywords) if vmfb is None else for_compiling(gather(options, keywords))
    goal = choose_goal(chosen)
    if (backend := goal.backend.for_verifying()) is not goal.backend:
        chosen = replace(chosen, to=goal.target.derive(goal.target.name, backend=backend), target=None)
        goal = choose_goal(chosen)
    goal.require_tools()
    experiment = Experiment(replace(chosen.after_reading(), strict=False), rtol, atol)
    result = functools.partial(VerifyResult, label(model), to=goal.name, ran_on=backend.runs_on)

    def work(say: Progress) -> VerifyResult:
        say("loading")
        shapes = {**(pinned_shapes(vmfb) if vmfb else {}), **(chosen.input_shapes or {})}
        subject = load_subject(
            model, replace(chosen, input_shapes=shapes), inputs, keep_dynamic=keep_dynamic, seed=seed
        )
        whole = subject.with_random_ops or subject.model
        if vmfb is not None and subject.with_random_ops:
            raise TmpatchError("a compiled file draws random numbers of its own; verify the model without it")
        patched = replace(goal, stop="patched")
        if chosen.strict and (findings := examine(model, subject.options, patched, say).findings):
            return result(False, "blocked", findings=findings)

        def blocked(detail: str = "") -> VerifyResult:
            return result(
                False, "blocked", detail, findings=examine(whole, experiment.options, goal, say).findings
            )

        try:
            say("running the oracle")
            answers = _answers(subject, inputs, seed, experiment.timeout)
        except TmpatchError as error:
            # A model that nobody can run is most often blocked too, and those findings say more.
            if (inputs is None or isinstance(error, OracleError)) and (found := blocked()).findings:
                return found
            raise
        say("compiling and running")
        if subject.with_random_ops:
            outcome = run_trial(
                Case("", whole, answers.sets[0].feeds), experiment.options, timeout=experiment.timeout
            )
            if not outcome.ok:
                return (
                    blocked(outcome.detail)
                    if outcome.stage != "run"
                    else result(False, cast(Status, outcome.status), outcome.detail)
                )
        execute = None if vmfb is None else functools.partial(run_vmfb, vmfb, subject, experiment.timeout)
        drawn = experiment.for_part(subject.model, whole) if subject.with_random_ops else experiment
        found = _Comparer(drawn, subject.model, subject.warnings, execute, say, result).compare(answers)
        return blocked(found.detail) if found.status == "blocked" else found

    return supervised(work, f"verifying {label(model)}", progress)


def _answers(subject: Subject, inputs: Inputs, seed: int, timeout: float) -> Answers:
    try:
        return subject.answers(inputs, seed, timeout)
    except OracleError:
        if not claims_of(subject.model):
            raise
    return subject.for_differences(inputs, seed, timeout)


@dataclass(frozen=True)
class _Comparer:
    experiment: Experiment
    model: onnx.ModelProto
    warnings: list[Lapse]
    execute: Callable[[list[Feeds]], Outcome] | None
    say: Progress
    result: Callable[..., VerifyResult]

    def compare(self, answers: Answers, *, may_ask_again: bool = True) -> VerifyResult:
        outcome, verdicts = self._run(answers)
        if outcome.stage != "run":
            return self.result(False, "blocked", outcome.detail)
        status = cast(Status, outcome.status)
        runs = [
            VerifiedRun(each.label, "wrong" if verdict.fault else "right", tuple(verdict.comparisons))
            for each, verdict in zip(answers.sets, verdicts)
        ]
        if status not in ("right", "wrong"):
            runs.append(VerifiedRun(answers.sets[len(runs)].label, status))
        notes = (*answers.notes, *[verdict.note for verdict in verdicts if verdict.note][-1:])
        warnings = Report(warnings=[*self.warnings, *outcome.report.warnings]).describe_warnings()
        shown = runs[0 if outcome.ok else -1].outputs
        found = self.result(
            outcome.ok,
            status,
            outcome.detail,
            answers.oracle,
            shown,
            runs=tuple(runs),
            notes=notes,
            warnings=warnings,
        )
        if outcome.ok or status == "hung" or answers.oracle not in RUNNERS or self.execute:
            return found
        with contextlib.suppress(TmpatchError):  # The oracle may refuse to show its intermediate values.
            tracer = Tracer(
                self.experiment, self.model, answers.sets[len(runs) - 1].feeds, answers.oracle, self.say
            )
            found = replace(found, divergence=(node := tracer.first_divergence(outcome.report)))
            if (
                status == "wrong"
                and node
                and (
                    reason := oracle_fault(
                        self.model, node.node, tracer.values, answers.oracle, self.experiment.held
                    )
                )
            ):
                note = f"{answers.oracle} has a known fault on {node.node} ({node.op}): {reason}"
                found = replace(found, status="oracle-fault", notes=(*notes, note))
                if may_ask_again and (second := self._second_opinion(answers, note)).ok:
                    return second
        return found

    def _run(self, answers: Answers) -> tuple[Outcome, list[Verdict]]:
        if answers.oracle == DIFFERENCES:
            all_feeds = [each.feeds for each in answers.sets]
            return self.experiment.run_gradients(self.model, all_feeds, self.execute, self.say)
        pairs = [(each.feeds, each.expected) for each in answers.sets]
        return self.experiment.run_all(self.model, pairs, answers.oracle, self.execute, answers.asked)

    def _second_opinion(self, answers: Answers, note: str) -> VerifyResult:
        other = next(name for name in RUNNERS if name != answers.oracle)
        self.say(f"asking {other}")
        sets = [
            replace(each, expected=self.experiment.ask_oracle(self.model, each.feeds, other)[0])
            for each in answers.sets
        ]
        return self.compare(Answers(other, sets, [*answers.notes, note]), may_ask_again=False)
