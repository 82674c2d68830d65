"""Run drawn cases through tmpatch and through stock alone, and tally what happened."""

from __future__ import annotations

import difflib
import importlib
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import ModelProto

from tmpatch.backends.iree.backend import IreeBackend
from tmpatch.backends.mlir.pipeline import stock_context
from tmpatch.driver.goal import choose_goal
from tmpatch.driver.options import Options
from tmpatch.driver.rewrite import warm_up
from tmpatch.errors import NoGradient, TmpatchError
from tmpatch.files import atomic_write
from tmpatch.graph.arrays import from_array
from tmpatch.processes.isolate import Note, isolated, isolated_map
from tmpatch.testing.batch import run_trials
from tmpatch.testing.iree_batch import IREE_BATCH_SIZE
from tmpatch.testing.sweep.cases import CaseId, Drawn, draw_cases, recipes_for
from tmpatch.testing.sweep.recipes import GRAPH, Recipe
from tmpatch.testing.trial import STOCK, Case, Outcome, import_case

if TYPE_CHECKING:
    from tmpatch.rewrite.registry import Plugin
    from tmpatch.targets.target import Target

STATUSES = ("right", "wrong", "failed", "refused", "crashed", "hung", "set-aside")
CASES_PER_OP = 20
GRAPHS = 100
_CHUNK = 96

Trials = Callable[..., Iterator[tuple[Case, Outcome]]]


@dataclass(frozen=True)
class SweepCase:
    """One case. The same seed, op and index give the same model."""

    op: str
    index: int
    summary: str
    status: str
    """One of right, wrong, failed, refused, crashed, hung and set-aside."""
    stage: str = ""
    detail: str = ""
    oracle: str = ""
    rules: tuple[str, ...] = ()
    """The rules that rewrote it."""
    stock_status: str | None = None
    saved: str | None = None
    """The folder that holds a failure."""

    @property
    def failed(self) -> bool:
        return self.status not in ("right", "set-aside")


@dataclass
class SweepTally:
    """Counts by status, with tmpatch and for stock alone."""

    tmpatch: Counter[str] = field(default_factory=Counter)
    stock: Counter[str] = field(default_factory=Counter)
    left_to_stock: int = 0
    """Cases in which no rule rewrote anything."""
    rewritten_needlessly: int = 0
    """Cases that a rule rewrote although stock alone was right."""

    def add(self, case: SweepCase) -> None:
        self.tmpatch[case.status] += 1
        if case.stock_status:
            self.stock[case.stock_status] += 1
        self.left_to_stock += not case.rules and case.status not in ("set-aside", "refused")
        self.rewritten_needlessly += bool(case.rules) and case.stock_status == "right"


@dataclass(frozen=True)
class SweepResult:
    seed: int
    cases: list[SweepCase]

    @property
    def failures(self) -> list[SweepCase]:
        return [case for case in self.cases if case.failed]

    @property
    def ok(self) -> bool:
        """Nothing failed, and something was judged."""
        return not self.failures and any(case.status == "right" for case in self.cases)

    @property
    def total(self) -> SweepTally:
        tally = SweepTally()
        for case in self.cases:
            tally.add(case)
        return tally

    @property
    def by_op(self) -> dict[str, SweepTally]:
        tallies: dict[str, SweepTally] = {}
        for case in self.cases:
            tallies.setdefault(case.op, SweepTally()).add(case)
        return tallies


def sweep(
    ops: Sequence[str] | None = None,
    *,
    graphs: bool = False,
    gradients: bool = False,
    static: bool = False,
    cases: int | None = None,
    seed: int = 0,
    index: int | None = None,
    shard: tuple[int, int] = (1, 1),
    rules: Sequence[Plugin] = (),
    stock: bool = True,
    to: str | Target | None = None,
    jobs: int = 1,
    timeout: float = 20.0,
    save_to: str | os.PathLike[str] | None = None,
    progress: Callable[[SweepCase, int, int], None] | None = None,
    full_pipeline: bool = False,
    trials: Trials = run_trials,
) -> SweepResult:
    """Draw `cases` models, dealt evenly to `ops`, and compare what they compute with the oracles.

    `graphs` draws whole graphs, 100 by default, and runs each at several sizes. `static` pins every dim.
    `gradients` judges each model's gradients, against finite differences.
    `to` is the target that the rules serve, and whose back end both tmpatch and stock take.
    By default every op with a recipe gets 20. `index` runs just that case of each op. `shard=(i, n)` runs the
    i-th of n parts, from 1. `progress` gets each finished case, how many are done, and how many there are.
    `trials` runs the cases through tmpatch.
    """
    if seed < 0 or (index or 0) < 0:
        raise TmpatchError("the seed and the index cannot be negative")
    if (cases is not None and cases < 1) or jobs < 1 or not timeout > 0:
        raise TmpatchError("the number of cases, the number of jobs and the timeout must be positive")
    if not 1 <= shard[0] <= shard[1]:
        raise TmpatchError(f"there is no shard {shard[0]}/{shard[1]}: they count from 1")
    options = Options(rules=rules, to=to, full_pipeline=full_pipeline)
    goal = choose_goal(options)
    goal.require_tools()
    recipes = recipes_for(rules)
    asked = [*(ops or ()), *[GRAPH] * graphs]
    names = list(dict.fromkeys(_known(op, recipes) for op in asked)) or [op for op in recipes if op != GRAPH]
    usual = GRAPHS if names == [GRAPH] else CASES_PER_OP * len(names)
    everything = (CaseId(seed, op, i, static, gradients) for i in itertools.count(index or 0) for op in names)
    count = len(names) if index is not None else cases or usual
    ids = sorted(itertools.islice(everything, count), key=lambda i: (i.op, i.index))[shard[0] - 1 :: shard[1]]
    if save_to is not None and os.path.exists(save_to) and not os.path.isdir(save_to):
        raise TmpatchError(f"cannot save failures in {save_to}: it is not a folder")

    _warm_up(options)

    def work(chunk: list[CaseId], note: Note) -> list[SweepCase]:
        drawn = draw_cases(chunk, recipes, timeout)
        return list(_run_chunk(drawn, options, stock and not gradients, timeout, save_to, trials))

    size = max(
        1, min(IREE_BATCH_SIZE if isinstance(goal.backend, IreeBackend) else _CHUNK, -(-len(ids) // jobs))
    )
    chunks = [ids[start : start + size] for start in range(0, len(ids), size)]
    done: list[SweepCase] = []
    for _, ending in isolated_map(work, chunks, timeout=timeout + 60, jobs=jobs):
        for case in ending.result("the sweep"):
            done.append(case)
            if progress:
                progress(case, len(done), len(ids))
    return SweepResult(seed, sorted(done, key=lambda case: (case.op, case.index)))


def _known(op: str, recipes: Mapping[str, Recipe]) -> str:
    """A name may go without its domain, unless that is ambiguous."""
    matches = [op] if op in recipes else [name for name in recipes if name.endswith(f".{op}")]
    if len(matches) == 1:
        return matches[0]
    close = matches or difflib.get_close_matches(op, recipes)
    raise TmpatchError(
        f"there is no recipe for {op!r}" + (f"; did you mean {' or '.join(close)}?" if close else "")
    )


def _warm_up(options: Options) -> None:
    """Load once what every child would load."""
    warm_up(options)
    warm_up(STOCK)
    for module in ("onnxruntime", "onnx.reference", "onnx.reference.ops"):
        importlib.import_module(module)


def _run_chunk(
    drawn: list[Drawn],
    options: Options,
    stock: bool,
    timeout: float,
    save_to: str | os.PathLike[str] | None,
    trials: Trials,
) -> Iterator[SweepCase]:
    cases = [item.case for item in drawn if item.case]
    ours = dict(trials(cases, options, timeout=timeout))
    theirs: dict[Case, Outcome] = {}
    if stock:
        untouched = [c for c in cases if not ours[c].report.rewrites and ours[c].stage != "import"]
        theirs = {case: ours[case] for case in _imported_alike(untouched, options, timeout)}
        others = [case for case in cases if case not in theirs]
        theirs.update(run_trials(others, replace(options, stock=True), timeout=timeout))
    for item in drawn:
        case, op, index = item.case, item.id.op, item.id.index
        if case is None:
            yield SweepCase(op, index, item.summary, "set-aside", detail=item.basis)
            continue
        outcome = ours[case]
        if item.id.gradient and outcome.status == "refused" and NoGradient.PREFACE in outcome.detail:
            yield SweepCase(op, index, item.summary, "set-aside", detail=f"no gradient: {outcome.detail}")
            continue
        run = case.runs[len(outcome.earlier)]
        saved = _save(run, Path(save_to, case.name)) if save_to is not None and not outcome.ok else None
        shapes = ", ".join(str(list(array.shape)) for array in (run.feeds or {}).values())
        sizes = f" (inputs {shapes})" if case.reruns and outcome.stage == "run" and not outcome.ok else ""
        yield SweepCase(
            op,
            index,
            item.summary,
            outcome.status,
            outcome.stage,
            outcome.detail + sizes,
            item.basis,
            tuple(outcome.report.counts),
            theirs[case].status if stock else None,
            saved,
        )


def _imported_alike(cases: list[Case], options: Options, timeout: float) -> list[Case]:
    """Those for which both importers give the same IR, so that one run speaks for both."""

    def work(note: Note) -> None:
        context = stock_context(casts=True)
        for position, case in enumerate(cases):
            try:
                same = _essence(str(import_case(case.model, options, context)[0])) == _essence(
                    str(import_case(case.model, STOCK, context)[0])
                )
            except Exception:  # Stock's own trial reports it.
                continue
            if same:
                note(position)

    return [cases[position] for position in isolated(work, timeout=timeout).notes]


def _essence(text: str) -> str:
    """IR without what no converter reads: the names of resources, the model's metadata, a spare None."""
    text = re.sub(r"dense_resource<[^>]*>", "dense_resource", text.partition("{-#")[0])
    text = re.sub(r"attributes \{.*opset_version = (\d+).*", r"\1", text)
    return re.sub(r" *%none = torch.constant.none\n", "", text).strip()


def _save(case: Case, folder: Path) -> str:
    """Write the layout of ONNX's own test data."""
    assert isinstance(case.model, ModelProto) and case.feeds is not None and case.expected is not None
    data = folder / "test_data_set_0"
    files = {folder / "model.onnx": case.model.SerializeToString()}
    outputs = {value.name: array for value, array in zip(case.model.graph.output, case.expected)}
    outputs = outputs if case.slack is None else {}  # Those are known only in part.
    for kind, arrays in (("input", case.feeds), ("output", outputs)):
        for position, (name, array) in enumerate(arrays.items()):
            files[data / f"{kind}_{position}.pb"] = from_array(array, name).SerializeToString()
    try:
        data.mkdir(parents=True, exist_ok=True)
        for stale in (*data.glob("input_*.pb"), *data.glob("output_*.pb")):
            stale.unlink()
        for path, content in files.items():
            with atomic_write(path) as file:
                file.write(content)
    except OSError as error:
        raise TmpatchError(f"cannot save a failure in {folder}: {error.strerror}") from None
    return str(folder)
