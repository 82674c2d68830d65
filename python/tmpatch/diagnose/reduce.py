"""Shrink a model that goes wrong to the fewest nodes that still do, and write it up for a bug report."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx

from tmpatch.backends.mlir.pipeline import kept_cause
from tmpatch.diagnose.bug_report import Specimen, require_free, write_bug_report
from tmpatch.diagnose.datasets import Feeds
from tmpatch.diagnose.experiment import Experiment, choose_inputs
from tmpatch.diagnose.search import cause_of
from tmpatch.diagnose.subgraphs import Subgraphs
from tmpatch.diagnose.subject import Inputs, Subject, listed, load_subject
from tmpatch.driver.goal import Goal, choose_goal
from tmpatch.driver.options import Names, Options, gather
from tmpatch.driver.rewrite import import_and_rewrite
from tmpatch.driver.supervise import Progress, label, supervised
from tmpatch.errors import InvalidModel, TmpatchError
from tmpatch.files import StrPath
from tmpatch.importer import Source
from tmpatch.processes.isolate import Note
from tmpatch.testing.oracles import OracleError
from tmpatch.testing.trial import Case, Outcome, run_trial


@dataclass(frozen=True)
class ReduceResult:
    """If nothing goes wrong with the model, `reduced` is false and no file is written."""

    model: str
    reduced: bool
    status: str
    """How it goes wrong: refused, failed, crashed, hung or wrong. Otherwise right, or lowered."""
    stage: str
    detail: str
    nodes_before: int
    nodes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    command: str = ""
    """Shows the fault again, from inside the folder."""


def reduce(
    model: Source,
    output: StrPath,
    inputs: Inputs = None,
    *,
    seed: int = 0,
    keep_dynamic: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    rule_files: Sequence[StrPath] = (),
    progress: Progress | None = None,
    options: Options | None = None,
    **keywords: Any,
) -> ReduceResult:
    """Write the small case into `output`, a new or empty folder. The other arguments are `verify`'s.

    `rule_files` are where `rules` came from; they are copied beside the case. With `to="torch"`, which
    takes a `target` as in `check`, the model is not run. If it is interrupted, it writes the smallest so far.
    """
    chosen = gather(options, keywords)
    goal = choose_goal(chosen, ["torch"])
    require_free(output)
    goal.require_tools()
    experiment = Experiment(chosen.after_reading(), rtol, atol)

    def work(note: Note) -> _Best:
        note("loading")
        subject = load_subject(model, chosen, inputs, keep_dynamic=keep_dynamic, seed=seed)
        # The parts no longer give these warnings, so there is nothing to reduce.
        if chosen.strict and subject.warnings:
            raise InvalidModel(subject.warnings[0].summary)
        whole = subject.with_random_ops or subject.model
        if chosen.keep or chosen.expand:  # A choice that matches nothing is an error, not a fault to reduce.
            import_and_rewrite(whole, experiment.options)

        def best(specimen: Specimen) -> _Best:
            narrowed = experiment.for_part(specimen.model, whole).options
            return _Best(len(Subgraphs(whole).nodes), specimen, narrowed.keep, narrowed.expand)

        reducer = _Reducer(experiment, whole, goal, note, lambda specimen: note(best(specimen)))
        return best(reducer.run(subject, inputs, seed))

    def written(best: _Best) -> ReduceResult:
        specimen, outcome = best.specimen, best.specimen.outcome
        if outcome.ok:
            return ReduceResult(label(model), False, outcome.status, outcome.stage, "", best.nodes_before)
        narrowed = replace(
            experiment, options=replace(experiment.options, keep=best.keep, expand=best.expand)
        )
        files, command = write_bug_report(output, specimen, narrowed, goal, rule_files)
        nodes = tuple(node.name for node in specimen.model.graph.node if node.op_type != "Constant")
        fault = outcome.status, outcome.stage, outcome.detail
        return ReduceResult(label(model), True, *fault, best.nodes_before, nodes, files, command)

    so_far: list[_Best] = []

    def hear(news: str | _Best) -> None:
        if isinstance(news, _Best):
            so_far[:] = [news]
        elif progress:
            progress(news)

    try:
        final = supervised(work, f"reducing {label(model)}", hear)
    except (KeyboardInterrupt, SystemExit):
        for best in so_far:
            written(best)
        raise
    return written(final)


@dataclass(frozen=True)
class _Best:
    """The smallest model that goes wrong, with the user's choices that its nodes match."""

    nodes_before: int
    specimen: Specimen
    keep: Names
    expand: Names


def minimise(items: Sequence[int], still_fails: Callable[[tuple[int, ...]], bool]) -> tuple[int, ...]:
    """Delta debugging: no single item can be dropped from the result."""
    kept, parts = tuple(items), 2
    while len(kept) > 1:
        parts = min(parts, len(kept))
        bounds = [(len(kept) * part // parts, len(kept) * (part + 1) // parts) for part in range(parts)]
        if piece := next(filter(still_fails, (kept[a:b] for a, b in bounds)), None):
            kept, parts = piece, 2
        elif rest := next(filter(still_fails, (kept[:a] + kept[b:] for a, b in bounds)), None):
            kept, parts = rest, max(parts - 1, 2)
        elif parts == len(kept):
            break
        else:
            parts *= 2
    return kept


class _Reducer:
    """A part of the graph is fed the values that the oracle computed for the whole."""

    def __init__(
        self,
        experiment: Experiment,
        model: onnx.ModelProto,
        goal: Goal,
        say: Progress,
        found: Callable[[Specimen], None],
    ) -> None:
        self._experiment, self._model, self._goal = experiment, model, goal
        self._say, self._found = say, found
        self._values: Feeds = {}

    def run(self, subject: Subject, inputs: Inputs, seed: int) -> Specimen:
        self._say("lowering the whole model")
        smallest = self._lower(self._model, {})
        if not self._goal.stop and (kept := smallest.outcome.report.kept):
            raise TmpatchError(
                f"{kept[0].op} {kept[0].name!r}: {kept_cause(self._goal.backend)}; use --to torch"
            )
        runs = smallest.outcome.ok and not self._goal.stop
        if runs:
            self._say("running the whole model")
            smallest = self._first_wrong_run(subject, inputs, seed)
            self._values = smallest.feeds
        if smallest.outcome.ok:
            return smallest
        self._found(smallest)
        graph = Subgraphs(smallest.model)
        self._say("tracing the oracle")
        # Without values, cuts are still possible wherever ONNX can infer the types.
        with contextlib.suppress(TmpatchError):
            self._values = self._values or self._any_feeds(subject, inputs, seed)
            self._values = self._experiment.trace(graph, self._values)
        symptom = _symptom(smallest.outcome)

        @functools.cache
        def still_fails(indices: tuple[int, ...]) -> bool:
            nonlocal smallest
            self._say(f"trying {len(indices)} of {len(graph.nodes)} nodes")
            try:
                part = graph.extract(indices, self._values)
                specimen = part and (self._execute(*part) if runs else self._lower(*part))
            except TmpatchError:
                return False
            if not specimen or _symptom(specimen.outcome) != symptom:
                return False
            smallest = specimen
            self._found(specimen)
            return True

        minimise(range(len(graph.nodes)), still_fails)
        if not runs:
            feeds = {
                v.name: self._values[v.name] for v in smallest.model.graph.input if v.name in self._values
            }
            with contextlib.suppress(TmpatchError):
                expected, _ = self._experiment.ask_oracle(smallest.model, feeds)
                smallest = Specimen(smallest.model, feeds, expected, smallest.outcome)
        return smallest

    def _first_wrong_run(self, subject: Subject, inputs: Inputs, seed: int) -> Specimen:
        answers = subject.answers(inputs, seed, self._experiment.timeout)
        pairs = [(each.feeds, each.expected) for each in answers.sets]
        experiment = self._experiment.for_part(subject.model, self._model)
        outcome, verdicts = experiment.run_all(subject.model, pairs, answers.oracle)
        return Specimen(
            subject.model, *pairs[len(verdicts) - (outcome.status in ("right", "wrong"))], outcome
        )

    def _any_feeds(self, subject: Subject, inputs: Inputs, seed: int) -> Feeds:
        try:
            return subject.answers(inputs, seed, self._experiment.timeout).sets[0].feeds
        except OracleError:
            return choose_inputs(subject.sized, None if inputs is None else listed(inputs)[0], seed)[0]

    def _lower(self, model: onnx.ModelProto, feeds: Feeds) -> Specimen:
        timeout = self._goal.seconds_for(len(model.graph.node), self._experiment.options.timeout)
        options = self._experiment.for_part(model, self._model).options
        outcome = run_trial(Case("", model, to=self._goal), options, timeout=timeout)
        return Specimen(model, feeds, [], outcome)

    def _execute(self, model: onnx.ModelProto, feeds: Feeds) -> Specimen:
        expected, _ = self._experiment.ask_oracle(model, feeds)
        outcome, _ = self._experiment.for_part(model, self._model).run(model, feeds, expected)
        return Specimen(model, feeds, expected, outcome)


def _symptom(outcome: Outcome) -> tuple[str, str, str]:
    """What must stay the same, lest the search slip to another fault. Sizes and names may change."""
    blockers = outcome.report.blockers
    cause = f"{blockers[0].node.op} {blockers[0].message}" if blockers else cause_of(outcome)
    return outcome.status, outcome.stage, re.sub(r"\d+|\?", "", cause)
