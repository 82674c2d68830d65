"""Runs ONNX's node suite and a sweep, with stock alone and with tmpatch, and writes the support table and its chart."""

from __future__ import annotations

import argparse
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import tmpatch
from e2e.node_suite import collect_cases
from tmpatch.run.batch import run_trials
from tmpatch.run.front import STOCK, TMPATCH

DOCS = Path(__file__).parents[1] / "docs"
JOBS = os.cpu_count() or 1
SEED, SWEEP_CASES = 100, 1455
OUTCOMES = {
    "right": "#2e7d52",
    "wrong": "#d1342f",
    "crashed or hung": "#e8912d",
    "refused or failed": "#a9b0b8",
}


@dataclass(frozen=True)
class Run:
    op: str
    stock: str
    tmpatch: str


def node_runs() -> list[Run]:
    cases = [case for case in collect_cases().values() if case.feeds is not None]
    stock, ours = (dict(run_trials(cases, front, jobs=JOBS, timeout=20)) for front in (STOCK, TMPATCH))
    tested = [case.model.graph.node[-1] for case in cases]  # type: ignore[union-attr]
    return [Run(_name(n.domain, n.op_type), stock[c].status, ours[c].status) for c, n in zip(cases, tested)]


def sweep_runs() -> list[Run]:
    cases = tmpatch.sweep(cases=SWEEP_CASES, seed=SEED, jobs=JOBS).cases
    return [Run(case.op, case.stock_status, case.status) for case in cases if case.stock_status]


def _name(domain: str, op: str) -> str:
    return f"{domain}.{op}" if domain else op


def _tally(statuses: Iterable[str]) -> Counter[str]:
    groups = {"right": "right", "wrong": "wrong", "crashed": "crashed or hung", "hung": "crashed or hung"}
    return Counter(groups.get(status, "refused or failed") for status in statuses)


def _bars(suites: dict[str, list[Run]]) -> Iterator[tuple[str, Counter[str]]]:
    for suite, runs in suites.items():
        yield f"{suite}, stock", _tally(run.stock for run in runs)
        yield f"{suite}, with tmpatch", _tally(run.tmpatch for run in runs)


def chart(suites: dict[str, list[Run]]) -> str:
    parts = ['<rect width="720" height="180" fill="white"/>']
    for row, (label, tally) in enumerate(_bars(suites)):
        x, y = 190.0, 12 + 28 * row + 12 * (row // 2)
        parts.append(f'<text x="180" y="{y + 16}" text-anchor="end">{label}</text>')
        for outcome, colour in OUTCOMES.items():
            width = 410 * tally[outcome] / tally.total()
            parts.append(f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="22" fill="{colour}"/>')
            x += width
        parts.append(f'<text x="608" y="{y + 16}">{tally["right"]:,} of {tally.total():,}</text>')
    for x, (outcome, colour) in zip((190, 260, 380, 515), OUTCOMES.items()):
        name = "silently wrong" if outcome == "wrong" else outcome
        parts.append(f'<rect x="{x}" y="152" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 17}" y="163">{name}</text>')
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 180" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *parts, "</svg>\n"])


def page(suites: dict[str, list[Run]]) -> str:
    versions, refused = defaultdict(set), {}
    for rule in tmpatch.list_rules():
        if rule.name == "refusal":
            refused[f"{_name(rule.domain, rule.op)} ({rule.versions[0]})"] = rule.reason
        elif rule.domain != "tmpatch":
            versions[_name(rule.domain, rule.op)].update(rule.versions)

    def cells(op: str) -> Iterator[str]:
        for runs in suites.values():
            own = [run for run in runs if run.op == op]
            for tally in (_tally(run.stock for run in own), _tally(run.tmpatch for run in own)):
                wrong = f", **{tally['wrong']} wrong**" if tally["wrong"] else ""
                yield f"{tally['right']}/{len(own)}{wrong}" if own else ""

    packages = ", ".join(f"{name} {version(name)}" for name in ("torch-mlir", "onnx", "onnxruntime"))
    totals = [[label, *(str(tally[outcome]) for outcome in OUTCOMES)] for label, tally in _bars(suites)]
    heads = [f"{suite}: {side}" for suite, side in itertools.product(suites, ("stock", "tmpatch"))]
    rows = [
        [op, ", ".join(map(str, sorted(versions[op]))), *cells(op)]
        for op in sorted(versions, key=lambda op: op.rpartition("."))
    ]
    return f"""# Supported ops

`python -m benchmarks.coverage` writes this page and its chart from real runs, here with {packages}.
Each case is lowered to linalg, run, and compared. The node suite is the core cases of ONNX's own tests: those with
plain tensors at the boundary and one right answer. The sweep is `tmpatch sweep --seed {SEED} --cases {SWEEP_CASES}`,
less the cases that it sets aside. See [limits](limits.md) for the forms that are refused.

{_table(["", *OUTCOMES], totals)}

## By op

A cell is the cases that are right, of those run.

{_table(["Op", "Schema versions", *heads], rows)}

## Refused

{_table(["Op (version)", "Why"], map(list, refused.items()))}
"""


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def under_iree() -> None:
    cases = [case for case in collect_cases().values() if case.feeds is not None]
    right = 0
    for case, outcome in run_trials(cases, backend="iree", jobs=JOBS):
        right += outcome.ok
        if not outcome.ok:
            print(
                f"{case.name} [{', '.join(outcome.report.counts) or 'left to stock'}]: {outcome}", flush=True
            )
    print(f"{right} of {len(cases)} are right under IREE")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument(
        "--iree", action="store_true", help="instead, list the node cases that go wrong under IREE"
    )
    if parser.parse_args().iree:
        under_iree()
        return
    suites = {"Node suite": node_runs(), "Sweep": sweep_runs()}
    (DOCS / "support.md").write_text(page(suites))
    (DOCS / "coverage.svg").write_text(chart(suites))


if __name__ == "__main__":
    main()
