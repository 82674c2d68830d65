"""Many trials at a fraction of the cost.

Stock parses its library of shape functions twice per module, which is most of a small trial's time. A batch
takes that part of the pipeline as one module, and all other steps case by case. Only a success is believed:
a case that goes wrong in a batch is tried again alone.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch_mlir import ir

from tmpatch import pipeline
from tmpatch.report import Report
from tmpatch.run.front import TMPATCH, Front
from tmpatch.run.iree import run_iree
from tmpatch.run.isolate import Ending, Note, isolated_map
from tmpatch.run.jit import Jit
from tmpatch.run.trial import DEFAULT_TIMEOUT, Backend, Case, Outcome, attempt, blocked, judged, outcome_of

_FIRST_SHARED_PASS = ",torch-reify-shape-calculations"


def run_trials(
    cases: Iterable[Case],
    front: Front = TMPATCH,
    *,
    backend: Backend = "jit",
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int = 1,
    batch_size: int = 48,
) -> Iterator[tuple[Case, Outcome]]:
    """Every case with its outcome, in order of finishing. `cases` is read lazily."""
    front.warm_up()
    queue = _Queue(iter(cases), batch_size)

    def work(batch: list[Case], note: Note) -> Outcome | None:
        if len(batch) == 1:
            return attempt(batch[0], front, backend, note)
        _Batch(front, backend, note).run(batch)
        return None

    for batch, ending in isolated_map(work, queue, timeout=timeout, jobs=jobs):
        if len(batch) == 1:
            yield batch[0], outcome_of(ending)  # type: ignore[arg-type]
        else:
            yield from queue.settle(batch, ending)


@dataclass(frozen=True)
class _Began:
    index: int | None
    """The case being worked on, or None for the shared passes."""


@dataclass(frozen=True)
class _Ended:
    index: int
    outcome: Outcome | None
    """None if the case must be tried alone."""


class _Queue:
    """Batches to run: retries first, then fresh cases. It can refill after running dry."""

    def __init__(self, cases: Iterator[Case], size: int) -> None:
        self._cases, self._size = cases, size
        self._retries: deque[list[Case]] = deque()

    def __iter__(self) -> _Queue:
        return self

    def __next__(self) -> list[Case]:
        batch = self._retries.popleft() if self._retries else list(itertools.islice(self._cases, self._size))
        if not batch:
            raise StopIteration
        return batch

    def settle(self, batch: list[Case], ending: Ending[Outcome | None]) -> Iterator[tuple[Case, Outcome]]:
        ended = {note.index: note.outcome for note in ending.notes if isinstance(note, _Ended)}
        suspect = next((note.index for note in reversed(ending.notes) if isinstance(note, _Began)), None)
        if suspect is not None:
            ended.setdefault(suspect, None)
        rest = [case for index, case in enumerate(batch) if index not in ended]
        middle = len(rest) // 2 if suspect is None else 0
        self._retries.extend(part for part in (rest[:middle], rest[middle:]) if part)
        for index, outcome in ended.items():
            if outcome is None:
                self._retries.append([batch[index]])
            else:
                yield batch[index], outcome


class _Batch:
    """The child's side."""

    def __init__(self, front: Front, backend: Backend, note: Note) -> None:
        self._front, self._note = front, note
        self._front_context = front.new_context()
        self._context = context = pipeline.stock_context()
        # Split stock's own spelling of its pipeline, so that both halves follow the installed version.
        whole = str(pipeline.parse_passes(pipeline.ONNX_TO_TORCH, context)).removeprefix("builtin.module(")[
            :-1
        ]
        head, marker, tail = whole.partition(_FIRST_SHARED_PASS)
        self._convert = pipeline.parse_passes(head, context)
        self._refine = pipeline.parse_passes((marker + tail).lstrip(","), context)
        self._to_linalg = pipeline.parse_passes(pipeline.TORCH_TO["linalg"], context)
        self._execute = run_iree if backend == "iree" else Jit(context).run

    def run(self, cases: list[Case]) -> None:
        shared, reports = self._empty_module(), {}
        for index, case in enumerate(cases):
            with self._working_on(index):
                module, report = self._front(case.model, self._front_context)
                if report.blockers:
                    self._note(_Ended(index, blocked(report)))
                    continue
                shared.body.append(self._converted(module, _symbol(index)))
                reports[index] = report
        self._note(_Began(None))
        pipeline.run_passes(shared, self._refine)
        symbols = ir.SymbolTable(shared.operation)
        for index, report in reports.items():
            with self._working_on(index):
                outcome = self._finish(cases[index], symbols[_symbol(index)], report)
                self._note(_Ended(index, outcome if outcome.ok else None))

    @contextlib.contextmanager
    def _working_on(self, index: int) -> Iterator[None]:
        self._note(_Began(index))
        try:
            yield
        except Exception:
            self._note(_Ended(index, None))

    def _converted(self, module: ir.Module, symbol: str) -> ir.Operation:
        module = pipeline.hand_over(module, self._context)
        pipeline.run_passes(module, self._convert)
        # Helper functions and globals could clash with another case's; this raises if there are any.
        (function,) = module.body.operations
        function.attributes["sym_name"] = ir.StringAttr.get(symbol, self._context)
        return function.operation.clone(ip=False)

    def _finish(self, case: Case, function: ir.OpView, report: Report) -> Outcome:
        module = self._empty_module()
        function.operation.clone(ip=ir.InsertionPoint(module.body))
        pipeline.require_converted(module)
        pipeline.run_passes(module, self._to_linalg)
        if case.feeds is None:
            return Outcome("lowered", "to-linalg", report=report)
        return judged(case, self._execute(module, case.arguments), report)

    def _empty_module(self) -> ir.Module:
        return ir.Module.create(ir.Location.unknown(self._context))


def _symbol(index: int) -> str:
    return f"case{index}"
