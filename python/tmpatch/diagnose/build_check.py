"""The check at the end of `compile`: the file must load, and give the oracle's numbers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from tmpatch.backends.iree.model import CompiledModel
from tmpatch.diagnose.datasets import Feeds
from tmpatch.diagnose.divergence import Tracer, oracle_fault
from tmpatch.diagnose.experiment import Experiment
from tmpatch.diagnose.gradient_graphs import claims_of, forward_part
from tmpatch.diagnose.input_sets import BRIEF, BRIEF_AND_LARGER, InputSet
from tmpatch.diagnose.same_draws import random_nodes
from tmpatch.diagnose.shaking import has_lost_numbers
from tmpatch.diagnose.subgraphs import Subgraphs, downstream
from tmpatch.diagnose.subject import Answers, Inputs, load_subject
from tmpatch.driver.options import Options
from tmpatch.driver.supervise import Progress
from tmpatch.errors import GuardError, TmpatchError
from tmpatch.importer import Source
from tmpatch.importer.walk import all_graphs, all_nodes, reads
from tmpatch.processes.isolate import Ending, Note, isolated
from tmpatch.report import Report
from tmpatch.testing.compare import first_mismatch
from tmpatch.testing.oracles import RUNNERS, OracleError

_ORACLE_SECONDS = 60.0
_LOOP_SECONDS, _WEIGHTS_PER_SECOND = 5.0, 2e6
_LOADED = "loaded"
_WEIGHTS_MODULE = "'io_parameters' not registered"

Load = Callable[[], CompiledModel]


@dataclass(frozen=True)
class Checked:
    fault: str = ""
    """What is wrong, or empty."""
    node: onnx.NodeProto | None = None
    """Where it first goes wrong, if that is known."""
    unchecked: tuple[str, ...] = ()


class BuildCheck:
    """Making one asks the oracle, so that can be done while the compiler runs."""

    def __init__(self, source: Source, options: Options, inputs: Inputs, say: Progress) -> None:
        self._say, self._is_made_up = say, inputs is None
        self._experiment = Experiment(replace(options.after_reading(), strict=False), None, None)
        self._names: list[str] = []
        self._sets: list[InputSet] = []
        self._unchecked: list[str] = []
        self._has_searched, self._may_grow = False, inputs is None
        try:
            self._ask_oracle(source, options, inputs)
        except TmpatchError as error:
            if inputs is not None and not isinstance(error, OracleError):
                raise
            self._unchecked.append(f"its numbers: {' '.join(str(error).split())}")

    def _ask_oracle(self, source: Source, options: Options, inputs: Inputs) -> None:
        held = self._experiment.held
        subject = load_subject(source, options, inputs, keep_dynamic=False, seed=0, held=held)
        if claims_of(subject.model):
            subject = replace(subject, model=forward_part(subject.model), original=None)
            self._unchecked.append("its gradients, and what follows from them; `tmpatch verify` judges those")
            if not subject.model.graph.output:
                return
        seconds = options.timeout or _patience(subject.model) if inputs is None else self._experiment.timeout
        self._answers = partial(subject.answers, inputs, 0, seconds)
        answers = self._answers(BRIEF)
        self._model, self._names = subject.model, [value.name for value in subject.model.graph.output]
        self._random: set[str] = set()
        if drawing := subject.with_random_ops:
            self._experiment = self._experiment.for_part(subject.model, drawing)
            self._random = downstream(drawing, (node.output[0] for node in random_nodes(drawing)))
        if names := [repr(name) for name in self._names if name in self._random]:
            self._unchecked.append(f"the numbers of {', '.join(names)}, which depend on random draws")
        self._expect(answers)

    def _expect(self, answers: Answers) -> None:
        self._oracle, self._sets = answers.oracle, answers.sets
        all_feeds = [each.feeds for each in self._sets]
        self._judge = self._experiment.judge(self._model, all_feeds, self._oracle, answers.asked, brief=True)
        for position, feeds in enumerate(all_feeds if not self._random.issuperset(self._names) else ()):
            self._judge.expect_rounding(position, feeds)

    def check(self, load: Load) -> Checked:
        """Only the first fault is traced to its node, since that compiles the model again and again."""
        self._say("checking the compiled file")
        ending = self._run(load)
        if self._may_grow and any(isinstance(outputs, str) for outputs in ending.notes[1:]):
            self._may_grow = False  # Most likely the inputs are smaller than a window.
            with contextlib.suppress(OracleError):
                self._expect(self._answers(BRIEF_AND_LARGER))
                ending = self._run(load)
        if _LOADED not in ending.notes:
            if _WEIGHTS_MODULE in ending.detail:
                return Checked(unchecked=("all of it, since the IR takes its weights from elsewhere",))
            return Checked(f"the compiled file does not load: {ending.detail}")
        unchecked = list(self._unchecked)
        for position, each in enumerate(self._sets):
            found = self._judged(position, each, ending)
            where = f" (with {each.label})" if each.label else ""
            if found.fault:
                return replace(found, fault=found.fault + where)
            unchecked += [line + where for line in found.unchecked]
        return Checked(unchecked=tuple(unchecked))

    def _run(self, load: Load) -> Ending[None]:
        run = partial(_load_and_run, load, self._names, [each.feeds for each in self._sets])
        return isolated(run, timeout=self._experiment.timeout)

    def _judged(self, position: int, given: InputSet, ending: Ending[Any]) -> Checked:
        if len(ending.notes) <= position + 1:
            how = "failed" if ending.how == "raised" else ending.how
            return Checked(f"the compiled file {how} when run: {ending.detail}", self._search(given))
        outputs = ending.notes[position + 1]
        if isinstance(outputs, str):
            return Checked(unchecked=(f"its numbers, since a guard stopped the run: {outputs}",))
        rows = zip(self._names, outputs, given.expected)
        outputs = [want if name in self._random else got for name, got, want in rows]
        verdict = self._judge.verdict(position, given.feeds, outputs, given.expected)
        if verdict.fault:
            return self._traced(position, given, outputs, verdict.fault)
        return Checked(unchecked=(f"its last digits: {verdict.note}",) if verdict.note else ())

    def _traced(self, position: int, given: InputSet, outputs: list[np.ndarray], fault: str) -> Checked:
        """A difference is no fault if every node is right on its own inputs, or if the node's answer is open."""
        self._say("comparing node by node")
        found = self._judge.first_wrong_node(position, given.feeds)
        if found is None:
            return Checked(fault, self._search(given))
        if found.mismatch:
            node = next(node for node in self._model.graph.node if found.name in node.output)
            if reason := self._why_open(node, found.values):
                return Checked(unchecked=(f"its numbers from node {node.name!r} on: {reason}",))
            return Checked(f"{fault}; first in {found.name!r}: {found.mismatch}", node)
        if not self._judge.is_as_near(outputs, found.values, given.expected):
            return Checked(fault, self._search(given))  # Showing the values kept a fusion from going wrong.
        as_read, _ = self._experiment.ask_oracle(self._model, given.feeds, self._oracle)
        if first_mismatch(as_read, given.expected):
            return Checked(f"{fault}; the importer misreads the file")
        if any(has_lost_numbers(got, want) for got, want in zip(outputs, given.expected)):
            return Checked(fault, self._search(given))
        return Checked(
            unchecked=(f"its outputs as a whole: each node is right, but rounding spreads: {fault}",)
        )

    def _why_open(self, node: onnx.NodeProto, values: dict[str, Any]) -> str:
        if self._is_made_up and any(_has_no_meaning(node, values.get(name)) for name in reads(node)):
            return "the made-up inputs give it values for which ONNX defines no answer"
        doubt = oracle_fault(self._model, node.name, values, self._oracle, self._experiment.held)
        doubt = doubt and f"{self._oracle} has a known fault there: {doubt}"
        graph = Subgraphs(self._model)
        names = [name for name in node.output if name in values]
        if not (alone := graph.extract([graph.nodes.index(node)], values, names)):
            return doubt
        ours, other = [values[name] for name in names], next(name for name in RUNNERS if name != self._oracle)
        try:
            if not first_mismatch(ours, self._experiment.ask_oracle(*alone, other)[0]):
                return doubt or "the oracles disagree there, and it matches the other one"
        except TmpatchError:
            if self._oracle == "reference":
                doubt = doubt or "only onnx.reference runs it, which has many faults"
        return doubt if doubt and self._is_so_without_iree(*alone, ours) else ""

    def _is_so_without_iree(self, part: onnx.ModelProto, feeds: Feeds, outputs: list[np.ndarray]) -> bool:
        experiment = self._experiment.for_part(part, self._model)
        on_linalg = replace(experiment, options=replace(experiment.options, to="linalg", target=None))
        return on_linalg.run(part, feeds, outputs, "stored")[0].ok

    def _search(self, given: InputSet) -> onnx.NodeProto | None:
        if self._has_searched or self._oracle == "stored":
            return None
        self._has_searched = True
        with contextlib.suppress(TmpatchError):  # The oracle may refuse to show its intermediate values.
            tracer = Tracer(self._experiment, self._model, given.feeds, self._oracle, self._say)
            if found := tracer.first_divergence(Report()):
                return next(node for node in self._model.graph.node if node.name == found.node)
        return None


def _patience(model: onnx.ModelProto) -> float:
    """A loop may never end on made-up inputs, so a small model with one gets little time."""
    if not any(node.op_type == "Loop" for node in all_nodes(model.graph.node)):
        return _ORACLE_SECONDS
    weights = sum(math.prod(tensor.dims) for graph in all_graphs(model.graph) for tensor in graph.initializer)
    return min(_LOOP_SECONDS + weights / _WEIGHTS_PER_SECOND, _ORACLE_SECONDS)


def _load_and_run(load: Load, names: list[str], all_feeds: list[Feeds], note: Note) -> None:
    compiled = load()
    note(_LOADED)
    for feeds in all_feeds:
        try:
            note(compiled.run(names, feeds))
        except GuardError as error:
            note(str(error))


def _has_no_meaning(node: onnx.NodeProto, operand: Any) -> bool:
    """NaN, as from the root of a negative input; or a float that a cast to an integer cannot hold."""
    if not isinstance(operand, np.ndarray) or "float" not in operand.dtype.name:
        return False
    values = operand.astype(np.float64)
    to = next((each.i for each in node.attribute if each.name == "to"), 0)
    if node.op_type == "Cast" and (dtype := onnx.helper.tensor_dtype_to_np_dtype(to)).kind in "iu":
        return not ((values > np.iinfo(dtype).min - 1) & (values < np.iinfo(dtype).max + 1)).all()
    return bool(np.isnan(values).any())
