"""Cases through `compile` and `Session`, as a user ships a model, but with the check off."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tmpatch.backends.iree.cpus import describe_cpu
from tmpatch.driver.compile import for_compiling
from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import warm_up
from tmpatch.files import scratch_folder
from tmpatch.processes.isolate import Note, isolated_map
from tmpatch.ship.compile import compile
from tmpatch.ship.session import Session
from tmpatch.testing.trial import DEFAULT_TIMEOUT, Case, Outcome, blocked, import_case, judged, outcome_of


def run_sessions(
    cases: Iterable[Case], options: Options, *, timeout: float = DEFAULT_TIMEOUT, jobs: int = 1
) -> Iterator[tuple[Case, Outcome]]:
    """As `run_trials`. The `detail` of a right case is the fallback that its build needed, if any."""
    options = for_compiling(options)
    warm_up(options)
    describe_cpu()

    def work(case: Case, note: Note) -> Outcome:
        note("import")
        report = import_case(case.model, options)[1]
        if report.blockers:
            return blocked(report)
        note(report)
        note("to-iree")
        with scratch_folder() as folder:
            result = compile(case.model, Path(folder, "model.vmfb"), verify=False, options=options)
            note("run")
            session = Session(result.output)
            outcome, earlier = Outcome("lowered", "to-iree", report=report), []
            for run in case.runs if case.feeds is not None else ():
                if outcome.outputs is not None:
                    earlier.append(outcome.outputs)
                    note(outcome.outputs)
                if not (outcome := judged(run, session.run(None, run.feeds), report)).ok:
                    break
        return replace(
            outcome, detail="; ".join(filter(None, (outcome.detail, result.fallback))), earlier=earlier
        )

    for case, ending in isolated_map(work, cases, timeout=timeout, jobs=jobs):
        yield case, outcome_of(ending)
