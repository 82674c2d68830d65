"""Many cases as the functions of one IREE module, which compiles in a fraction of their time alone."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping

from torch_mlir import ir

from tmpatch.backends.iree.backend import caller
from tmpatch.backends.iree.compiler import compile_to_bytes
from tmpatch.backends.iree.flags import ATTEMPTS
from tmpatch.backends.iree.runtime import Program
from tmpatch.backends.mlir import pipeline
from tmpatch.driver.options import Options
from tmpatch.errors import TmpatchError
from tmpatch.processes.isolate import Note, isolated
from tmpatch.report import Report
from tmpatch.targets.backend import LoweringError
from tmpatch.testing.trial import Case, Outcome, blocked, import_case, judged_runs

IREE_BATCH_SIZE = 16
_THRIFTY = ("--iree-llvmcpu-debug-symbols=false", "--mlir-disable-threading")
_OWNER = re.compile(r"^case(\d+):|\(module_case(\d+)\$")
"""In the place of an error, or in the name of a kernel."""

Settled = tuple[int, Outcome | None]
"""A case's position, with None if it must be tried alone."""


def run_on_iree(
    cases: list[Case], options: Options, timeout: float, settle: Callable[[Settled], None]
) -> None:
    """Settle every case. As in any batch, only a success is believed."""
    context, functions, reports = pipeline.stock_context(casts=True), {}, {}
    import_context = pipeline.stock_context(casts=True)
    for index, case in enumerate(cases):
        try:
            module, reports[index] = import_case(case.model, options, import_context)
            if reports[index].blockers:
                settle((index, blocked(reports[index])))
                continue
            pipeline.require_none_kept(module, case.goal(options).backend)
            # Kernels are named by their content, but helpers and globals could clash with another case's.
            (function,) = (op for op in module.body.operations if op.operation.name != "stream.executable")
            context.allow_unregistered_dialects |= module.context.allow_unregistered_dialects
            function.attributes["sym_name"] = ir.StringAttr.get(_symbol(index), module.context)
            # Read from text of its own name, so that the place of an error tells whose it is.
            functions[index] = ir.Operation.parse(
                module.operation.get_asm(), source_name=_symbol(index), context=context
            )
        except Exception:
            settle((index, None))
    for indices, compiled in _compiled(functions, context, timeout):
        if compiled is None:
            settle((indices[0], None))
        else:
            _call_all(compiled, {i: (cases[i], reports[i], functions[i]) for i in indices}, timeout, settle)


def _compiled(
    modules: Mapping[int, ir.OpView], context: ir.Context, timeout: float
) -> Iterator[tuple[list[int], bytes | None]]:
    """Groups of cases with their program. A case that is blamed for an error comes alone, with None."""
    groups = deque(filter(None, [list(modules)]))
    while groups:
        group = groups.popleft()
        shared = pipeline.empty_module(context)
        for op in {_symbol_of(op): op for index in group for op in _body(modules[index])}.values():
            op.operation.clone(ip=ir.InsertionPoint(shared.body))
        ending = isolated(
            lambda _, module=shared: compile_to_bytes(module, _THRIFTY, attempts=ATTEMPTS[:1]),  # type: ignore[misc]
            timeout=timeout * (1 + len(group) / 4),
        )
        if ending.value:
            yield group, ending.value
            continue
        complaints = ending.error.complaints if isinstance(ending.error, LoweringError) else []
        owners = (_OWNER.search(text) for each in complaints for text in (*each.places[:1], each.message))
        blamed = {int(owner[1] or owner[2]) for owner in owners if owner}
        rest = [index for index in group if index not in blamed]
        middle = 0 if blamed else len(rest) // 2
        parts = [*([index] for index in blamed), rest[:middle], rest[middle:]]
        yield from ((part, None) for part in parts if len(part) == 1)
        groups.extend(part for part in parts if len(part) > 1)


def _call_all(
    compiled: bytes,
    trials: Mapping[int, tuple[Case, Report, ir.OpView]],
    timeout: float,
    settle: Callable[[Settled], None],
) -> None:
    """In a child, so that a case which crashes does not take the compiled program with it."""
    waiting = deque(trials)

    def work(note: Note) -> None:
        program = Program(compiled, threads=1)
        for index in waiting:
            case, report, module = trials[index]
            if case.feeds is None:
                note((index, Outcome("lowered", "to-iree", report=report)))
                continue
            try:
                outcome = judged_runs(case, caller(program, _function(module)), report)
            except TmpatchError:
                return
            if not outcome.ok:
                return  # It may have damaged the heap, so the others get a new process.
            note((index, outcome))

    while waiting:
        for _ in isolated(work, timeout=timeout, on_note=settle).notes:
            waiting.popleft()
        if waiting:
            settle((waiting.popleft(), None))


def _function(module: ir.OpView) -> ir.OpView:
    return _body(module)[-1]


def _body(module: ir.OpView) -> list[ir.OpView]:
    return list(module.regions[0].blocks[0].operations)


def _symbol_of(op: ir.OpView) -> str:
    return str(op.attributes["sym_name"])


def _symbol(index: int) -> str:
    return f"case{index}"
