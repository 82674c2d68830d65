"""Runs ONNX's node suite and a sweep on each target, and writes the support table and its chart."""

from __future__ import annotations

import argparse
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import tmpatch
from e2e.node_suite import collect_cases, made_static
from tmpatch.driver.options import Options
from tmpatch.ship.trials import run_sessions
from tmpatch.testing.batch import run_trials
from tmpatch.testing.sweep.runner import Trials
from tmpatch.testing.trial import Case

DOCS = Path(__file__).parents[1] / "docs"
SEED = 7100
OUTCOMES = {
    "right": "#2e7d52",
    "wrong": "#d1342f",
    "crashed or hung": "#e8912d",
    "refused or failed": "#a9b0b8",
}
SUITES = ("Node suite, stock", "Node suite, with tmpatch", "Sweep, with tmpatch")

Runs = list[tuple[str, str]]
"""Each case's op and status."""


@dataclass(frozen=True)
class Column:
    """A target. Where runs are slow, only every nth node case is taken, and there may be no sweep."""

    title: str
    target: str
    is_static: bool = False
    sweep_cases: int = 1500
    every: int = 1
    stock_every: int = 10


COLUMNS = (
    Column("linalg", "linalg", stock_every=1),
    Column("IREE", "iree-cpu", sweep_cases=225, every=10),
    Column("TOSA", "tosa:runner=arm", is_static=True, sweep_cases=600),
    Column("StableHLO", "stablehlo:runner=xla", is_static=True, sweep_cases=900),
)
Results = dict[Column, dict[str, Runs]]


def core_cases() -> list[Case]:
    return [case for case in collect_cases().values() if case.feeds is not None]


def _trials(column: Column) -> Trials:
    return run_sessions if column.target == "iree-cpu" else run_trials


def node_runs(column: Column, stock: bool, jobs: int) -> Runs:
    cases = core_cases()[:: column.stock_every if stock else column.every]
    cases = [made_static(case) for case in cases] if column.is_static else cases
    options = Options(stock=stock, to=column.target)
    runs = []
    for case, outcome in (run_trials if stock else _trials(column))(cases, options, jobs=jobs, timeout=30):
        node = case.model.graph.node[-1]  # type: ignore[union-attr]
        runs.append((_name(node.domain, node.op_type), outcome.status))
        if not stock and not outcome.ok:
            print(f"{column.title}: {case.name}: {outcome}", flush=True)
    return runs


def sweep_runs(column: Column, jobs: int) -> Runs:
    if not column.sweep_cases:
        return []
    result = tmpatch.sweep(
        cases=column.sweep_cases,
        seed=SEED,
        to=column.target,
        static=column.is_static,
        stock=False,
        jobs=jobs,
        trials=_trials(column),
    )
    for case in result.failures:
        print(f"{column.title}: {case.op} #{case.index}: {case.status}: {case.detail}", flush=True)
    return [(case.op, case.status) for case in result.cases if case.status != "set-aside"]


def measure(column: Column, jobs: int, folder: Path | None) -> dict[str, Runs]:
    def kept(name: str, run: Callable[[], Runs]) -> Runs:
        if folder is None:
            return run()
        path = folder / f"{column.target}-{name}.json"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(run()))
        return [(op, status) for op, status in json.loads(path.read_text())]

    stock = kept("stock", lambda: node_runs(column, True, jobs))
    ours = kept("node", lambda: node_runs(column, False, jobs))
    return dict(zip(SUITES, (stock, ours, kept("sweep", lambda: sweep_runs(column, jobs)))))


def _name(domain: str, op: str) -> str:
    return f"{domain}.{op}" if domain else op


def _tally(runs: Runs) -> Counter[str]:
    groups = {"right": "right", "wrong": "wrong", "crashed": "crashed or hung", "hung": "crashed or hung"}
    return Counter(groups.get(status, "refused or failed") for _, status in runs)


def _cell(runs: Runs) -> str:
    tally = _tally(runs)
    faults = [f"**{tally[name]} {name}**" for name in ("wrong", "crashed or hung") if tally[name]]
    return ", ".join([f"{tally['right']}/{len(runs)}", *faults]) if runs else ""


def chart(results: Results) -> str:
    left, width, gap = 175, 150, 15
    total = left + len(results) * (width + gap)
    parts = [f'<rect width="{total}" height="200" fill="white"/>']
    for row, suite in enumerate(SUITES):
        parts.append(f'<text x="{left - 10}" y="{46 + 46 * row}" text-anchor="end">{suite}</text>')
    for place, (column, suites) in enumerate(results.items()):
        start = left + place * (width + gap)
        parts.append(f'<text x="{start}" y="20" font-weight="bold">{column.title}</text>')
        for row, runs in enumerate(suites.values()):
            x, y, tally = float(start), 30 + 46 * row, _tally(runs)
            for outcome, colour in OUTCOMES.items():
                if share := width * tally[outcome] / max(len(runs), 1):
                    parts.append(
                        f'<rect x="{x:.1f}" y="{y}" width="{share:.1f}" height="22" fill="{colour}"/>'
                    )
                x += share
            count = f"{tally['right']:,} of {len(runs):,}" if runs else "not run here"
            parts.append(f'<text x="{start}" y="{y + 36}" font-size="12">{count}</text>')
    for x, (outcome, colour) in zip((left, left + 70, left + 190, left + 325), OUTCOMES.items()):
        name = "silently wrong" if outcome == "wrong" else outcome
        parts.append(f'<rect x="{x}" y="178" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 17}" y="189">{name}</text>')
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {total} 200" '
        'font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def page(results: Results) -> str:
    versions, refused = defaultdict(set), {}
    for rule in tmpatch.list_rules():
        if rule.name == "refusal":
            refused[f"{_name(rule.domain, rule.op)} ({rule.versions[0]})"] = rule.reason
        elif rule.domain != "tmpatch":
            versions[_name(rule.domain, rule.op)].update(rule.versions)

    def cells(op: str) -> Iterator[str]:
        yield _cell([run for run in results[COLUMNS[0]][SUITES[0]] if run[0] == op])
        for suites in results.values():
            yield _cell([run for suite in SUITES[1:] for run in suites[suite] if run[0] == op])

    def sample(every: int) -> str:
        return "all" if every == 1 else f"1 in {every}"

    names = ("torch-mlir", "iree-base-compiler", "onnx", "onnxruntime", "jax")
    packages = ", ".join(f"{name} {version(name)}" for name in names)
    titles = [column.title for column in results]
    totals = [[suite, *(_cell(suites[suite]) for suites in results.values())] for suite in SUITES]
    method = [
        ["Node cases taken, stock", *(sample(column.stock_every) for column in results)],
        ["Node cases taken, with tmpatch", *(sample(column.every) for column in results)],
        ["Sweep cases drawn", *(str(column.sweep_cases) for column in results)],
        ["Dims", *("pinned" if column.is_static else "as they come" for column in results)],
    ]
    rows = [
        [op, ", ".join(map(str, sorted(versions[op]))), *cells(op)]
        for op in sorted(versions, key=lambda op: op.rpartition("."))
    ]
    return f"""# Supported ops

`python -m benchmarks.coverage` writes this page and its chart from real runs, here with {packages}.
Each case is lowered for the target, run, and compared. A cell is the cases that are right, of those run. The rest
are refused or fail to compile, unless the cell says otherwise.

{_table(["", *titles], [*totals, *method])}

The node suite is the core cases of ONNX's own tests: those with plain tensors at the boundary and one right answer.
The sweep is `tmpatch sweep --seed {SEED}`, less the cases that it sets aside. Where dims are pinned, the sweep has
`--static`, and the small operands of a node case (axes, shapes, scales) are constants. See [limits](limits.md) and
[TOSA and StableHLO](tosa-and-stablehlo.md) for the forms that are refused, and for the node cases that count as wrong.
TOSA runs on the reference model of Arm's tosa-tools, and StableHLO on XLA's CPU back end. For those, stock's output
too is first cleared of other dialects' ops. Most of the cases that TOSA lacks have float64 or an empty tensor.
IREE's cases go through `compile` and `Session`, with the check off. That is slow, so its column is only a sample;
`--iree` runs all the node cases there.

## By op

Stock's column has the node cases, on linalg. The others have the node cases and the sweep's, with tmpatch.
An empty cell had no case.

{_table(["Op", "Schema versions", "Stock", *titles], rows)}

## Refused

{_table(["Op (version)", "Why"], map(list, refused.items()))}
"""


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    add = parser.add_argument
    add("--iree", action="store_true", help="instead, run all node cases under IREE, and list the failures")
    add("--runs", type=Path, metavar="DIR", help="keep each run's results here, and reuse those that are")
    add("--jobs", type=int, default=os.cpu_count() or 1, metavar="N", help="how many processes work at once")
    args = parser.parse_args()
    if args.iree:
        runs = node_runs(replace(COLUMNS[1], every=1), False, args.jobs)
        print(f"{_tally(runs)['right']} of {len(runs)} are right under IREE")
        return
    results = {column: measure(column, args.jobs, args.runs) for column in COLUMNS}
    (DOCS / "support.md").write_text(page(results))
    (DOCS / "coverage.svg").write_text(chart(results))


if __name__ == "__main__":
    main()
