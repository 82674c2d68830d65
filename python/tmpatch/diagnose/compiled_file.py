"""Runs a file that `tmpatch compile` wrote, in place of compiling the model anew."""

from __future__ import annotations

import os

import numpy as np

from tmpatch.backends.iree.model import CompiledModel, is_vmfb
from tmpatch.diagnose.datasets import Feeds
from tmpatch.diagnose.subject import Subject
from tmpatch.errors import InvalidInput, TmpatchError
from tmpatch.files import StrPath
from tmpatch.processes.isolate import Note, isolated
from tmpatch.testing.trial import Outcome, outcome_of


def pinned_shapes(vmfb: StrPath) -> dict[str, list[int | None]]:
    """The sizes that each input was compiled for."""
    if not is_vmfb(vmfb):
        raise TmpatchError(f"{os.fspath(vmfb)} is not a file that `tmpatch compile` wrote")
    inputs = CompiledModel(vmfb, threads=1).metadata.inputs
    shapes = {value.name: value.item_shape if value.is_sequence else value.shape for value in inputs}
    return {
        name: [size if isinstance(size, int) else None for size in shape]
        for name, shape in shapes.items()
        if shape is not None
    }


def run_vmfb(vmfb: StrPath, subject: Subject, timeout: float, all_feeds: list[Feeds]) -> Outcome:
    names = [value.name for value in subject.model.graph.output]

    def work(note: Note) -> Outcome:
        note("run")
        compiled = CompiledModel(vmfb)
        earlier: list[list[np.ndarray]] = []
        for feeds in all_feeds:
            earlier.append(compiled.run(names, feeds | subject.constants))
            note(earlier[-1])
        return Outcome("ran", "run", outputs=earlier.pop(), earlier=earlier)

    ending = isolated(work, timeout=timeout)
    if isinstance(ending.error, InvalidInput):
        raise TmpatchError(f"{os.fspath(vmfb)} does not fit the model, or the options given: {ending.error}")
    return outcome_of(ending)
