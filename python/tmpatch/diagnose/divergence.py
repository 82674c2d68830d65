"""Trace a wrong number, or a crash at run time, to the first node that goes wrong."""

from __future__ import annotations

import bisect
from dataclasses import dataclass

import onnx

from tmpatch.diagnose.datasets import Feeds
from tmpatch.diagnose.experiment import Experiment
from tmpatch.diagnose.subgraphs import Subgraphs
from tmpatch.driver.supervise import Progress
from tmpatch.importer.held_weights import HeldWeights
from tmpatch.importer.walk import all_nodes, reads
from tmpatch.report import Report
from tmpatch.testing.compare import Comparison
from tmpatch.testing.sweep.answers import distrusted_on


@dataclass(frozen=True)
class Divergence:
    """The first node that goes wrong. With no `rules`, stock lowered it as it was."""

    node: str
    op: str
    domain: str
    rules: tuple[str, ...]
    detail: str


class Tracer:
    """Its `values` are the oracle's, for every value of the graph."""

    def __init__(
        self, experiment: Experiment, model: onnx.ModelProto, feeds: Feeds, oracle: str, say: Progress
    ) -> None:
        say("tracing the oracle")
        self._experiment, self._feeds, self._oracle, self._say = experiment, feeds, oracle, say
        self._model, self._graph = model, Subgraphs(model)
        self.values = experiment.trace(self._graph, feeds, oracle)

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
        if not part or any(value.name not in self.values for value in part[0].graph.output):
            return "", []
        model, feeds = part
        outcome, comparisons = self._experiment.for_part(model, self._model).run(
            model, feeds, [self.values[v.name] for v in model.graph.output], self._oracle
        )
        return (outcome.detail if outcome.stage == "run" else ""), comparisons


def oracle_fault(
    model: onnx.ModelProto, node_name: str, values: Feeds, oracle: str, held: HeldWeights
) -> str:
    """Why the oracle is known to be wrong on that node, if it is."""
    graph = model.graph
    node = next(node for node in graph.node if node.name == node_name)
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors.update(
        (n.output[0], a.t)
        for n in graph.node
        if n.op_type == "Constant"
        for a in n.attribute
        if a.HasField("t")
    )
    constants = {name: held.array(tensors[name]) for name in reads(node) if name in tensors}
    alone = onnx.ModelProto(graph=onnx.GraphProto(node=[node]), opset_import=model.opset_import)
    return distrusted_on(alone, constants | values).get(oracle, "")
