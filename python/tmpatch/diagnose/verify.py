"""Compile and run a model, compare it with onnxruntime, and trace a wrong number to its node."""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds
from tmpatch.diagnose.examine import examine
from tmpatch.diagnose.experiment import DEFAULT_TIMEOUT, Experiment, choose_inputs, load_onnx
from tmpatch.diagnose.findings import Finding
from tmpatch.diagnose.subgraphs import Subgraphs
from tmpatch.diagnose.supervise import Progress, label, supervised
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.importer.walk import all_nodes
from tmpatch.report import Report
from tmpatch.run.compare import Comparison
from tmpatch.run.front import Front
from tmpatch.run.goal import Backend, choose_goal, require_tools
from tmpatch.run.oracles import OracleError

if TYPE_CHECKING:
    from tmpatch.importer import Constants, Dims, InputShapes, Source
    from tmpatch.rewrite.registry import Plugin
    from tmpatch.rewrite.target import Target
    from tmpatch.run.choices import Names

Status = Literal["right", "wrong", "blocked", "failed", "crashed", "hung"]


@dataclass(frozen=True)
class Divergence:
    """The first node that goes wrong. With no `rules`, stock lowered it as it was."""

    node: str
    op: str
    domain: str
    rules: tuple[str, ...]
    detail: str


@dataclass(frozen=True)
class VerifyResult:
    model: str
    backend: str
    ok: bool
    status: Status
    """`blocked` if it does not lower, and then `findings` say why. The last three are faults of the run."""
    detail: str = ""
    oracle: str = ""
    outputs: tuple[Comparison, ...] = ()
    divergence: Divergence | None = None
    findings: tuple[Finding, ...] = ()
    to: str = "linalg"


def verify(
    model: Source,
    inputs: StrPath | Mapping[str, np.ndarray] | None = None,
    *,
    to: str | Target | None = None,
    backend: Backend = "jit",
    keep: Names = (),
    expand: Names = (),
    stock: bool = False,
    seed: int = 0,
    dims: Dims | None = None,
    input_shapes: InputShapes | None = None,
    keep_dynamic: bool = False,
    rules: Sequence[Plugin] = (),
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
    full_pipeline: bool = False,
    constants: Constants | None = None,
    independent_dims: bool = False,
    guards: bool = True,
    data_dir: StrPath | None = None,
) -> VerifyResult:
    """Compare every output. `inputs` are arrays by name, an .npz or a test_data_set folder; else seeded.

    `to` is the target whose IR is run; `backend="iree"` means `to="iree"`.
    With `keep_dynamic`, `dims` and `input_shapes` only size the inputs, and the IR stays dynamic.
    """
    goal = choose_goal(to, rules, backend=backend).shortened(not (full_pipeline or stock))
    require_tools(goal)
    front = Front(
        stock,
        rules,
        target=goal.target,
        keep=keep,
        expand=expand,
        short_pipeline=goal.is_short,
        independent_dims=independent_dims,
        guards=guards,
    )
    experiment = Experiment(front, timeout or DEFAULT_TIMEOUT, rtol, atol)
    result = functools.partial(VerifyResult, label(model), goal.backend, to=goal.name)

    def work(say: Progress) -> VerifyResult:
        say("loading")
        pinned = load_onnx(model, dims, input_shapes, constants, data_dir)
        loaded = load_onnx(model, None, None, constants, data_dir) if keep_dynamic else pinned
        given = None if inputs is None else choose_inputs(pinned, inputs, seed)
        try:
            feeds, stored = given or choose_inputs(pinned, None, seed)
            say("running the oracle")
            expected, oracle = _expected(experiment, loaded, feeds, stored)
        except TmpatchError as error:
            # A model that nobody can run is most often blocked too, and those findings say more.
            if findings := examine(loaded, front, goal, timeout, say).findings:
                return result(False, "blocked", findings=findings)
            if given or not isinstance(error, OracleError):
                raise
            raise OracleError(
                f"{error}\nThe inputs were made up; size them with --dim, or give --inputs."
            ) from None
        say("compiling and running")
        outcome, outputs = experiment.run(loaded, feeds, expected)
        if outcome.stage != "run":
            findings = examine(loaded, front, goal, timeout, say).findings
            return result(False, "blocked", outcome.detail, findings=findings)
        divergence = None
        if not outcome.ok and outcome.status != "hung" and oracle != "stored":
            with contextlib.suppress(TmpatchError):  # The oracle may refuse to show its intermediate values.
                divergence = _Tracer(experiment, loaded, feeds, oracle, say).first_divergence(outcome.report)
        status: Status = outcome.status  # type: ignore[assignment]
        return result(outcome.ok, status, outcome.detail, oracle, tuple(outputs), divergence)

    return supervised(work, f"verifying {label(model)}", progress)


def _expected(
    experiment: Experiment, model: onnx.ModelProto, feeds: Feeds, stored: list[np.ndarray]
) -> tuple[list[np.ndarray], str]:
    try:
        return experiment.ask_oracle(model, feeds, "onnxruntime" if stored else "auto")
    except TmpatchError:
        if stored:
            return stored, "stored"
        raise


class _Tracer:
    def __init__(
        self, experiment: Experiment, model: onnx.ModelProto, feeds: Feeds, oracle: str, say: Progress
    ) -> None:
        say("tracing the oracle")
        self._experiment, self._feeds, self._say = experiment, feeds, say
        self._model, self._graph = model, Subgraphs(model)
        self._values = experiment.trace(self._graph, feeds, oracle)

    def first_divergence(self, report: Report) -> Divergence | None:
        found = self._by_exposing_all()
        # Stock folds types backwards, so a later node's fault can show first in an earlier one's result.
        if not found or not self._run(range(self._graph.nodes.index(found[0]) + 1), None)[0]:
            found = self._by_bisecting() or found
        if not found:
            return None
        node, detail = found
        names = {inner.name for inner in all_nodes([node])}
        rules = dict.fromkeys(rewrite.rule for rewrite in report.rewrites if rewrite.node.name in names)
        return Divergence(node.name, node.op_type, node.domain, tuple(rules), detail)

    def _by_exposing_all(self) -> tuple[onnx.NodeProto, str] | None:
        self._say("comparing every intermediate value")
        everything = range(len(self._graph.nodes))
        _, comparisons = self._run(everything, self._graph.comparable(everything))
        wrong = next((comparison for comparison in comparisons if comparison.mismatch), None)
        if wrong is None:
            return None
        node = next(node for node in self._graph.nodes if wrong.name in node.output)
        return node, f"output {wrong.name!r}: {wrong.mismatch}"

    def _by_bisecting(self) -> tuple[onnx.NodeProto, str] | None:
        """For a crash, and for a fault that needs stock to fold or fuse what exposing keeps apart."""
        nodes, faults = self._graph.nodes, {}

        def goes_wrong(last: int) -> bool:
            self._say(f"running the first {last + 1} of {len(nodes)} nodes")
            faults[last], _ = self._run(range(last + 1), None)
            return bool(faults[last])

        first = bisect.bisect_left(range(len(nodes)), True, key=goes_wrong)
        return (nodes[first], faults[first]) if first < len(nodes) else None

    def _run(self, indices: range, outputs: list[str] | None) -> tuple[str, list[Comparison]]:
        """What went wrong at run time, if anything did."""
        part = self._graph.extract(indices, self._feeds, outputs)
        if not part or any(value.name not in self._values for value in part[0].graph.output):
            return "", []
        model, feeds = part
        outcome, comparisons = self._experiment.for_part(model, self._model).run(
            model, feeds, [self._values[v.name] for v in model.graph.output]
        )
        return (outcome.detail if outcome.stage == "run" else ""), comparisons
