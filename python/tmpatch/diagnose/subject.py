"""A user's model as `verify` and `reduce` take it: what is compiled, what the oracle gets, and on which inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds, read_data
from tmpatch.diagnose.experiment import load_onnx, load_sized
from tmpatch.diagnose.gradient_judge import DIFFERENCES, forward_runner
from tmpatch.diagnose.input_sets import THOROUGH, InputSet, Styles, made_up_sets
from tmpatch.diagnose.same_draws import random_nodes, with_same_draws
from tmpatch.diagnose.shaking import Asked
from tmpatch.driver.options import Options
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.importer import Source
from tmpatch.importer.files_read import whole_model
from tmpatch.importer.held_weights import HeldWeights
from tmpatch.processes.isolate import Note, isolated
from tmpatch.report import Lapse
from tmpatch.testing.oracles import RUNNERS, OracleError, with_sorted_top_k
from tmpatch.testing.unsigned_weights import with_unsigned_weights

Data: TypeAlias = StrPath | Mapping[str, np.ndarray]
Inputs: TypeAlias = Data | Sequence[Data] | None

_REFUSED_THE_FILE = "the oracle refuses the file itself, so it ran the model as tmpatch's importer reads it"
_SORTED = "onnxruntime was asked to sort where TopK has sorted=0, since any order is right there"
_SHIFTED = "onnxruntime got the int8 weights shifted to uint8, since its sums of uint8 by int8 can saturate"


class _Hung(OracleError):
    """Another oracle would most likely hang too."""


@dataclass(frozen=True)
class Answers:
    """Sets of inputs, each with what is expected."""

    oracle: str
    sets: list[InputSet]
    notes: list[str]
    asked: Asked | None = None
    """What the oracle was given, unless that is the model that is compiled."""


@dataclass
class Subject:
    model: onnx.ModelProto
    """What is compiled."""
    sized: onnx.ModelProto
    """The same with all the dims that the user gave, which inputs must fit."""
    original: onnx.ModelProto | None
    """The user's file, if the oracle can be given that."""
    constants: Feeds
    """The inputs that are pinned, which the original still takes."""
    options: Options
    """Those that give `model` from the user's file."""
    with_random_ops: onnx.ModelProto | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[Lapse] = field(default_factory=list)
    """The importer's, which `model` no longer shows."""
    held: HeldWeights = field(default_factory=HeldWeights)
    """The weights that these models lack."""

    def answers(self, inputs: Inputs, seed: int, timeout: float, styles: Styles = THOROUGH) -> Answers:
        """From onnxruntime if it runs the model, else from outputs stored with the inputs, else the reference."""
        given = [] if inputs is None else [self._read(i, data) for i, data in enumerate(listed(inputs))]
        refusals: list[TmpatchError] = []
        for oracle in RUNNERS:
            if refusals and given and all(each.expected for each in given) and not self.with_random_ops:
                return Answers("stored", given, [])
            for model in filter(None, (self.original, self.model)):
                try:
                    sets = self._ask(oracle, model, given, seed, timeout, styles)
                except OracleError as error:
                    if styles.is_brief and isinstance(error, _Hung):
                        raise
                    refusals.append(error)
                    continue
                notes = [_REFUSED_THE_FILE] * (model is self.model and self.original is not None)
                notes += [_SHIFTED] * (oracle == "onnxruntime" and with_unsigned_weights(model) is not model)
                notes += [_SORTED] * (oracle == "onnxruntime" and with_sorted_top_k(model) is not model)
                notes += [str(error).partition("\n")[0] for error in refusals[:1]]
                asked = Asked(model, self.constants) if model is self.original else None
                return Answers(oracle, sets, [*self.notes, *notes], asked)
        cause, _, advice = str(refusals[0]).partition("\n")
        other = str(refusals[-1]).partition("\n")[0]
        raise OracleError(f"{cause}; {other}" + (advice and f"\n{advice}"))

    def for_differences(self, inputs: Inputs, seed: int, timeout: float) -> Answers:
        """Inputs on which the oracles run a training graph's forward pass. Nothing is expected in advance."""
        given = [] if inputs is None else [self._read(i, data) for i, data in enumerate(listed(inputs))]
        sets = self._ask(DIFFERENCES, self.model, given, seed, timeout, THOROUGH)
        return Answers(DIFFERENCES, sets, self.notes)

    def _read(self, position: int, data: Data) -> InputSet:
        label = f"inputs {position + 1}" if isinstance(data, Mapping) else str(data)
        return InputSet(label, *read_data(self.sized, data))

    def _ask(
        self,
        oracle: str,
        model: onnx.ModelProto,
        given: list[InputSet],
        seed: int,
        timeout: float,
        styles: Styles,
    ) -> list[InputSet]:
        constants = self.constants if model is self.original else {}

        def sets() -> Iterator[InputSet]:
            asked, weights = self.held.as_inputs(model)
            runner = (forward_runner if oracle == DIFFERENCES else RUNNERS[oracle])(asked)

            def run(feeds: Feeds) -> list[np.ndarray]:
                return runner(feeds | constants | weights)

            yield from (InputSet(each.label, each.feeds, run(each.feeds)) for each in given)
            if not given:
                yield from made_up_sets(self.sized, seed, run, styles)

        def work(note: Note) -> None:
            for each in sets():
                note(each)

        ending = isolated(work, timeout=timeout)
        # An oracle that dies on a further made-up size has still answered for the first.
        if ending.how in ("crashed", "hung") and (given or not ending.notes):
            raise (_Hung if ending.how == "hung" else OracleError)(f"{oracle} {ending.how}: {ending.detail}")
        if ending.how == "raised":
            ending.result("the oracle")
        return ending.notes


def load_subject(
    source: Source,
    options: Options,
    inputs: Inputs,
    *,
    keep_dynamic: bool,
    seed: int,
    held: HeldWeights | None = None,
) -> Subject:
    first = None if inputs is None else listed(inputs)[0]
    sized, warnings, options = load_sized(source, options, first, keep_dynamic, held)
    model = load_onnx(source, options, held)[0] if keep_dynamic else sized
    subject = Subject(model, sized, None, {}, options, warnings=warnings, held=held or HeldWeights())
    if drawing := random_nodes(model):
        names = ", ".join(f"{node.name} ({node.op_type})" for node in drawing[:3]) + ", ..." * (
            len(drawing) > 3
        )
        note = (
            f"both sides got the same draws in place of the random {names}, whose own numbers are not checked"
        )
        return replace(subject, model=with_same_draws(model, seed), with_random_ops=model, notes=[note])
    if options.quantized_io:
        return subject
    pinned = {
        t.name: subject.held.array(t) for t in sized.graph.initializer if t.name in (options.constants or {})
    }
    return replace(
        subject, original=whole_model(source, options.data_dir, without=pinned, held=held), constants=pinned
    )


def listed(inputs: Data | Sequence[Data]) -> Sequence[Data]:
    if isinstance(inputs, list | tuple) and not inputs:
        raise TmpatchError("the list of inputs is empty")
    return inputs if isinstance(inputs, list | tuple) else [inputs]  # type: ignore[list-item]
