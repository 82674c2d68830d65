"""Run a model on an oracle and on compiled code, and compare: the step that `verify` and `reduce` share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds, ranks_in, read_data
from tmpatch.diagnose.gradient_judge import GradientJudge
from tmpatch.diagnose.judge import Judge, Verdict
from tmpatch.diagnose.shaking import Asked
from tmpatch.diagnose.subgraphs import Subgraphs
from tmpatch.driver.choices import narrow_choices
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.options import Options
from tmpatch.driver.supervise import Progress, label
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.importer import Source, is_mlir
from tmpatch.importer.export import export_model
from tmpatch.importer.held_weights import HeldWeights
from tmpatch.importer.reader import read_model
from tmpatch.importer.walk import all_nodes
from tmpatch.processes.isolate import Note, isolated
from tmpatch.report import Lapse
from tmpatch.testing.compare import Comparison
from tmpatch.testing.inputs import seeded_inputs
from tmpatch.testing.oracles import expected_outputs
from tmpatch.testing.trial import Case, Outcome, run_trial

DEFAULT_TIMEOUT = 600.0
"""Seconds for each stage. The JIT runs plain loops, which take minutes on a large network."""


def load_onnx(
    source: Source, options: Options, held: HeldWeights | None = None
) -> tuple[onnx.ModelProto, list[Lapse]]:
    """The model as the importer reads it, and warnings of what that has tidied away."""
    if is_mlir(source):
        raise TmpatchError(
            f"{label(source)} is not an ONNX model, which onnxruntime needs; `tmpatch check` takes MLIR"
        )
    model = read_model(source, **options.reading)
    return export_model(model, held), model.warnings


def load_sized(
    source: Source,
    options: Options,
    inputs: StrPath | Mapping[str, np.ndarray] | None,
    keep_dynamic: bool,
    held: HeldWeights | None = None,
) -> tuple[onnx.ModelProto, list[Lapse], Options]:
    """As `load_onnx`, with the ranks that only the `inputs` give; and the options to compile the source with."""
    sized, warnings = load_onnx(source, options, held)
    given = options.input_shapes or {}
    ranks = {} if inputs is None else ranks_in(sized, inputs)
    options = replace(options, input_shapes={**ranks, **given})
    if ranks:
        sized, warnings = load_onnx(source, options, held)
    if keep_dynamic:
        ranks |= {name: [None] * len(shape) for name, shape in given.items()}
        options = replace(options, dims=None, input_shapes=ranks)
    return sized, warnings, options


def choose_inputs(
    model: onnx.ModelProto, inputs: StrPath | Mapping[str, np.ndarray] | None, seed: int
) -> tuple[Feeds, list[np.ndarray]]:
    """The feeds, and any expected outputs that came with them."""
    return (seeded_inputs(model, seed=seed), []) if inputs is None else read_data(model, inputs)


@dataclass(frozen=True)
class Experiment:
    options: Options
    rtol: float | None
    atol: float | None
    held: HeldWeights = field(default_factory=HeldWeights)
    """The weights that its models lack."""

    @property
    def timeout(self) -> float:
        return self.options.timeout or DEFAULT_TIMEOUT

    def for_part(self, part: onnx.ModelProto, whole: onnx.ModelProto) -> Experiment:
        return replace(
            self,
            options=narrow_choices(self.options, all_nodes(part.graph.node), all_nodes(whole.graph.node)),
        )

    def ask_oracle(
        self, model: onnx.ModelProto, feeds: Feeds, oracle: str = "auto"
    ) -> tuple[list[np.ndarray], str]:
        def work(_: Note) -> tuple[list[np.ndarray], str]:
            asked, weights = self.held.as_inputs(model)
            return expected_outputs(asked, feeds | weights, oracle)

        return isolated(work, timeout=self.timeout).result("the oracle")

    def trace(self, graph: Subgraphs, feeds: Feeds, oracle: str = "auto") -> Feeds:
        """Every value in the graph that can be compared, by the oracle."""
        everything = range(len(graph.nodes))
        names = graph.comparable(everything)
        exposed = graph.extract(everything, feeds, names)
        return feeds | dict(zip(names, self.ask_oracle(*exposed, oracle)[0])) if exposed else feeds

    def run(
        self, model: onnx.ModelProto, feeds: Feeds, expected: Sequence[np.ndarray], oracle: str = "auto"
    ) -> tuple[Outcome, list[Comparison]]:
        outcome, verdicts = self.run_all(model, [(feeds, expected)], oracle)
        return outcome, verdicts[0].comparisons if verdicts else []

    def run_all(
        self,
        model: onnx.ModelProto,
        runs: Sequence[tuple[Feeds, Sequence[np.ndarray]]],
        oracle: str = "auto",
        execute: Callable[[list[Feeds]], Outcome] | None = None,
        original: Asked | None = None,
    ) -> tuple[Outcome, list[Verdict]]:
        """Compile once, or let `execute` run. There is a verdict for each run that ended, up to a wrong one."""
        all_feeds = [feeds for feeds, _ in runs]
        outcome = execute(all_feeds) if execute else self._execute(model, all_feeds)
        judge = self.judge(model, all_feeds, oracle, original)
        rows = enumerate(zip(runs, outcome.all_outputs))
        return _judged(outcome, (judge.verdict(i, feeds, got, want) for i, ((feeds, want), got) in rows))

    def run_gradients(
        self,
        model: onnx.ModelProto,
        all_feeds: list[Feeds],
        execute: Callable[[list[Feeds]], Outcome] | None,
        say: Progress,
    ) -> tuple[Outcome, list[Verdict]]:
        """As `run_all`, against finite differences. Gradients that are no outputs take a second compile."""
        outcome = shown = execute(all_feeds) if execute else self._execute(model, all_feeds)
        judge = GradientJudge(model, self.rtol, self.atol)
        if outcome.ok and len(judge.shown.graph.output) > len(model.graph.output):
            say("compiling again, with the gradients as outputs")
            shown = self._execute(judge.shown, all_feeds)
        if not shown.ok:
            return shown, []

        def verdict(*run: Any) -> Verdict:
            work = functools.partial(judge.verdict, *run)
            return isolated(work, timeout=self.timeout, on_note=say).result("the oracle")

        return _judged(outcome, map(verdict, all_feeds, shown.all_outputs, outcome.all_outputs))

    def judge(
        self,
        model: onnx.ModelProto,
        all_feeds: list[Feeds],
        oracle: str,
        original: Asked | None,
        *,
        brief: bool = False,
    ) -> Judge:
        return Judge(
            model,
            None if self.rtol is None and self.atol is None else (self.rtol, self.atol),
            None if oracle == "stored" else lambda part, feeds: self.ask_oracle(part, feeds, oracle)[0],
            lambda exposed: self._execute(exposed, all_feeds).all_outputs,
            brief=brief,
            original=original,
            in_integers=not choose_goal(self.options).backend.has_floats,
        )

    def _execute(self, model: onnx.ModelProto, all_feeds: list[Feeds]) -> Outcome:
        case = Case(
            "", self.held.inlined(model), all_feeds[0], reruns=[(feeds, None) for feeds in all_feeds[1:]]
        )
        return run_trial(case, self.options, timeout=self.timeout)


def _judged(outcome: Outcome, verdicts: Iterable[Verdict]) -> tuple[Outcome, list[Verdict]]:
    given = []
    for verdict in verdicts:
        given.append(verdict)
        if verdict.fault:
            return replace(outcome, status="wrong", detail=verdict.fault), given
    return replace(outcome, status="right") if outcome.ok else outcome, given
