"""Run a model on an oracle and on compiled code, and compare: the step that `verify` and `reduce` share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds, read_data
from tmpatch.diagnose.subgraphs import Subgraphs
from tmpatch.diagnose.supervise import is_mlir, label
from tmpatch.errors import TmpatchError
from tmpatch.files import StrPath
from tmpatch.importer import load_model
from tmpatch.importer.walk import all_nodes
from tmpatch.run.compare import Comparison, Tolerance, compare, tolerance_for
from tmpatch.run.front import Front
from tmpatch.run.inputs import seeded_inputs
from tmpatch.run.isolate import isolated
from tmpatch.run.oracles import expected_outputs
from tmpatch.run.trial import Case, Outcome, run_trial

if TYPE_CHECKING:
    from tmpatch.importer import Constants, Dims, InputShapes, Source

DEFAULT_TIMEOUT = 600.0
"""Seconds for each stage. The JIT runs plain loops, which take minutes on a large network."""

_NARROW_FLOATS = (onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT16)
_REQUANTISING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm")
_QUANTISATION_STEPS = 0.02
"""A few steps of an 8-bit range."""


def load_onnx(
    source: Source,
    dims: Dims | None,
    input_shapes: InputShapes | None,
    constants: Constants | None = None,
    data_dir: StrPath | None = None,
) -> onnx.ModelProto:
    if is_mlir(source):
        raise TmpatchError(
            f"{label(source)} is not an ONNX model, which onnxruntime needs; `tmpatch check` takes MLIR"
        )
    return load_model(source, dims=dims, input_shapes=input_shapes, constants=constants, data_dir=data_dir)


def choose_inputs(
    model: onnx.ModelProto, inputs: StrPath | Mapping[str, np.ndarray] | None, seed: int
) -> tuple[Feeds, list[np.ndarray]]:
    """The feeds, and any expected outputs that came with them."""
    return (seeded_inputs(model, seed=seed), []) if inputs is None else read_data(model, inputs)


@dataclass(frozen=True)
class Experiment:
    front: Front
    timeout: float
    rtol: float | None
    atol: float | None

    def for_part(self, part: onnx.ModelProto, whole: onnx.ModelProto) -> Experiment:
        return replace(self, front=self.front.for_part(part, whole))

    def ask_oracle(
        self, model: onnx.ModelProto, feeds: Feeds, oracle: str = "auto"
    ) -> tuple[list[np.ndarray], str]:
        return isolated(lambda _: expected_outputs(model, feeds, oracle), timeout=self.timeout).result(
            "the oracle"
        )

    def trace(self, graph: Subgraphs, feeds: Feeds, oracle: str = "auto") -> Feeds:
        """Every value in the graph that can be compared, by the oracle."""
        everything = range(len(graph.nodes))
        names = graph.comparable(everything)
        exposed = graph.extract(everything, feeds, names)
        return feeds | dict(zip(names, self.ask_oracle(*exposed, oracle)[0])) if exposed else feeds

    def run(
        self, model: onnx.ModelProto, feeds: Feeds, expected: Sequence[np.ndarray]
    ) -> tuple[Outcome, list[Comparison]]:
        outcome = run_trial(Case("", model, feeds), self.front, timeout=self.timeout)
        if outcome.outputs is None:
            return outcome, []
        if len(outcome.outputs) != len(expected):
            detail = f"got {len(outcome.outputs)} outputs, expected {len(expected)}"
            return replace(outcome, status="wrong", detail=detail), []
        precision = Precision(model)
        comparisons = [
            compare(got, want, self._tolerance(precision.tolerance(want)), value.name)
            for value, got, want in zip(model.graph.output, outcome.outputs, expected)
        ]
        wrong = [f"output {c.name!r}: {c.mismatch}" for c in comparisons if c.mismatch]
        return replace(outcome, status="wrong" if wrong else "right", detail="".join(wrong[:1])), comparisons

    def _tolerance(self, usual: Tolerance) -> Tolerance:
        return Tolerance(
            usual.rtol if self.rtol is None else self.rtol, usual.atol if self.atol is None else self.atol
        )


class Precision:
    """How close two right implementations of a whole network come."""

    def __init__(self, model: onnx.ModelProto) -> None:
        nodes = all_nodes(model.graph.node)
        types = {tensor.data_type for tensor in model.graph.initializer}
        types.update(value.type.tensor_type.elem_type for value in model.graph.input)
        types.update(
            a.i for node in nodes if node.op_type == "Cast" for a in node.attribute if a.name == "to"
        )
        narrowest = next((code for code in _NARROW_FLOATS if code in types), onnx.TensorProto.FLOAT)
        self._base = tolerance_for(onnx.helper.tensor_dtype_to_np_dtype(narrowest))
        # Where computed values are quantised, a difference in the last bit can become a whole step.
        computed = {name for node in nodes if node.op_type != "Constant" for name in node.output}
        self._requantises = any(
            node.op_type.startswith(_REQUANTISING) and not computed.isdisjoint(node.input[:1])
            for node in nodes
        )

    def tolerance(self, expected: np.ndarray) -> Tolerance:
        """A sum's rounding error goes with its terms, so a value near zero is judged by a typical one."""
        sizes = np.abs(expected.astype(np.complex128 if expected.dtype.kind == "c" else np.float64))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        if not sizes.size:
            return self._base
        slack = _QUANTISATION_STEPS * sizes.max() if self._requantises else self._base.rtol * np.median(sizes)
        return Tolerance(self._base.rtol, max(self._base.atol, float(slack)))
