"""Many trials at a fraction of the cost.

Stock parses its library of shape functions twice per module, which is most of a small trial's time. A batch
takes that part of the pipeline, and the JIT, as one module, and all other steps case by case. Only a success
is believed: a case that goes wrong in a batch is tried again alone.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from torch_mlir import ir

from tmpatch.backends.iree.backend import IreeBackend
from tmpatch.backends.mlir import pipeline
from tmpatch.backends.mlir.backend import MlirBackend
from tmpatch.backends.mlir.jit import Program, compile_linalg, is_large
from tmpatch.backends.stablehlo.backend import StablehloBackend
from tmpatch.backends.tosa.backend import TosaBackend
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import warm_up
from tmpatch.errors import TmpatchError
from tmpatch.processes.isolate import Ending, Note, isolated, isolated_map
from tmpatch.report import Report
from tmpatch.targets.backend import Backend, Call
from tmpatch.testing.iree_batch import IREE_BATCH_SIZE, run_on_iree
from tmpatch.testing.trial import (
    DEFAULT_TIMEOUT,
    TMPATCH,
    Case,
    Outcome,
    attempt,
    blocked,
    import_case,
    judged_runs,
    outcome_of,
    with_fallback,
)

_FIRST_SHARED_PASS = ",torch-reify-shape-calculations"


def run_trials(
    cases: Iterable[Case],
    options: Options = TMPATCH,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int = 1,
    batch_size: int = 48,
) -> Iterator[tuple[Case, Outcome]]:
    """Every case with its outcome, in order of finishing. `cases` is read lazily."""
    warm_up(options)
    # Any other back end, even a subclass, may build in its own way, so its cases go one by one.
    kind = _kind(choose_goal(options, ["torch"]).backend)
    sizes = {MlirBackend: batch_size, IreeBackend: min(batch_size, IREE_BATCH_SIZE)}
    queue = _Queue(iter(cases), sizes.get(kind, 1))

    def work(batch: list[Case], note: Note) -> Outcome | None:
        if len(batch) == 1:
            return attempt(batch[0], options, note)
        if kind is IreeBackend:
            run_on_iree(batch, options, timeout, lambda settled: note(_Ended(*settled)))
        else:
            _Batch(batch, options, timeout, note).run()
        return None

    for batch, ending in isolated_map(work, queue, timeout=timeout, jobs=jobs):
        if len(batch) == 1:
            yield batch[0], with_fallback(batch[0], options, outcome_of(ending), timeout)  # type: ignore[arg-type]
        else:
            yield from queue.settle(batch, ending)


def _kind(backend: Backend) -> type[Backend]:
    is_on_jit = type(backend) in (TosaBackend, StablehloBackend) and backend.runs_on == "linalg"
    return MlirBackend if is_on_jit else type(backend)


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

    def __init__(self, cases: list[Case], options: Options, timeout: float, note: Note) -> None:
        self._cases, self._options, self._timeout, self._note = cases, options, timeout, note
        self._goals = [case.goal(options) for case in cases]
        self._reports: dict[int, Report] = {}
        self._context = context = pipeline.stock_context(casts=True)
        # A pass manager that is used again skips its set-up.
        self._passes = functools.cache(lambda text: pipeline.parse_passes(text, context))
        # Split stock's own spelling of its pipeline, so that both halves follow the installed version.
        self._to_torch = self._goals[0].to_torch
        whole = str(self._passes(self._to_torch)).removeprefix("builtin.module(").removesuffix(")")
        self._convert, marker, rest = whole.partition(_FIRST_SHARED_PASS)
        self._refine = (marker + rest).lstrip(",")

    def run(self) -> None:
        shared = self._converted()
        self._note(_Began(None))
        pipeline.run_passes(shared, self._refine)
        if small := self._lowered(shared):
            self._run_together(small)

    def _converted(self) -> ir.Module:
        shared, import_context = pipeline.empty_module(self._context), pipeline.stock_context(casts=True)
        for index, case in enumerate(self._cases):
            with self._working_on(index):
                goal = self._goals[index]
                if _kind(goal.backend) is not MlirBackend or goal.to_torch != self._to_torch:
                    self._note(_Ended(index, None))
                    continue
                module, report = import_case(case.model, self._options, import_context)
                if report.blockers:
                    self._note(_Ended(index, blocked(report)))
                    continue
                if pipeline.kept_ops(module):
                    self._note(_Ended(index, None))
                    continue
                module = pipeline.hand_over(module, self._context)
                pipeline.run_passes(module, self._passes(self._convert))
                # Helper functions and globals could clash with another case's; this raises if there are any.
                (function,) = module.body.operations
                function.attributes["sym_name"] = ir.StringAttr.get(_symbol(index), self._context)
                _copy_into(shared, function)
                self._reports[index] = report
        return shared

    def _lowered(self, shared: ir.Module) -> dict[int, ir.Module]:
        """Finish each case, except those that can share a JIT."""
        symbols, small = ir.SymbolTable(shared.operation), {}
        for index, report in self._reports.items():
            with self._working_on(index):
                case, module = self._cases[index], pipeline.empty_module(self._context)
                _copy_into(module, symbols[_symbol(index)])
                pipeline.require_converted(module)
                goal = self._goals[index]
                backend = cast(MlirBackend, goal.backend)
                if not goal.stop:
                    backend.lower(module, self._passes(backend.from_torch))
                if case.feeds is None:
                    self._note(_Ended(index, Outcome("lowered", goal.stage, report=report)))
                    continue
                if backend.to_linalg:
                    pipeline.run_passes(module, self._passes(backend.to_linalg))
                arguments = case.arguments(report)
                if is_large(module, arguments) or len(module.body.operations) > 1:
                    self._note(self._judged(index, compile_linalg(module, arguments)))
                else:
                    small[index] = module
        return small

    def _run_together(self, modules: dict[int, ir.Module]) -> None:
        self._note(_Began(None))
        shared = pipeline.empty_module(self._context)
        for module in modules.values():
            _copy_into(shared, module.body.operations[0])
        try:
            program = Program(shared, large=False)
        except TmpatchError:
            for index, module in modules.items():
                with self._working_on(index):
                    arguments = self._cases[index].arguments(self._reports[index])
                    self._note(self._judged(index, compile_linalg(module, arguments)))
            return
        waiting = deque(modules)

        def call_all(note: Note) -> None:
            for index in waiting:
                note(self._judged(index, functools.partial(program.call, _symbol(index))))

        # One more fork, so that a case which crashes does not take the compiled program with it.
        while waiting:
            for _ in isolated(call_all, timeout=self._timeout, on_note=self._note).notes:
                waiting.popleft()
            if waiting:
                self._note(_Ended(waiting.popleft(), None))

    def _judged(self, index: int, call: Call) -> _Ended:
        outcome = judged_runs(self._cases[index], call, self._reports[index])
        return _Ended(index, outcome if outcome.ok else None)

    @contextlib.contextmanager
    def _working_on(self, index: int) -> Iterator[None]:
        self._note(_Began(index))
        try:
            yield
        except Exception:
            self._note(_Ended(index, None))


def _copy_into(module: ir.Module, function: ir.OpView) -> None:
    function.operation.clone(ip=ir.InsertionPoint(module.body))


def _symbol(index: int) -> str:
    return f"case{index}"
