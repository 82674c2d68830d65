"""Runs a model's nodes one by one on the oracles, each in float64 if one of them has it in that."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from tmpatch.graph.arrays import from_array, to_array, type_code
from tmpatch.importer.walk import all_graphs, all_nodes, reads
from tmpatch.rewrite.schema import find_schema
from tmpatch.testing.oracles import RUNNERS, OracleError, Runner

Values = Mapping[str, Any]
Oracle = Callable[[onnx.ModelProto], Runner]

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_NUDGE = 1e-9
"""Far too small for float32 to notice."""


def is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) and x.dtype.name in (
        "float16",
        "bfloat16",
        "float32",
        "float64",
    )


@dataclass(frozen=True)
class _Step:
    run: Runner
    inputs: Mapping[str, np.dtype | None]
    """With the type that each is given in, if it holds floats."""
    outputs: Sequence[str]

    def __call__(self, values: Values) -> dict[str, Any]:
        results = self.run({name: _as(values[name], dtype) for name, dtype in self.inputs.items()})
        return {name: _as(y, F64) for name, y in zip(self.outputs, results)}


class PreciseRun:
    """The nodes' values, with all floats as float64. `again` gives them where one of the `variables` differs."""

    def __init__(
        self,
        model: onnx.ModelProto,
        nodes: Sequence[onnx.NodeProto],
        given: Values,
        variables: Collection[str] = (),
        oracles: Sequence[Oracle] = tuple(RUNNERS.values()),
    ) -> None:
        self._model, self._oracles = model, oracles
        self.values = {name: _as(x, F64) for name, x in given.items()}
        self.in_float32: list[onnx.NodeProto] = []
        """The nodes after a variable that no oracle computes in float64."""
        self._steps: list[_Step] = []
        varying = set(variables)
        for node in nodes:
            varies = not varying.isdisjoint(reads(node))
            step, results = self._choose(node, varying if varies else ())
            self.values |= results
            if varies:
                self._steps.append(step)
                varying.update(step.outputs)

    def again(self, name: str, value: np.ndarray) -> Values:
        values, changed = self.values | {name: value}, {name}
        for step in self._steps:
            if not changed.isdisjoint(step.inputs):
                values |= step(values)
                changed.update(step.outputs)
        return values

    def _choose(self, node: onnx.NodeProto, varying: Collection[str]) -> tuple[_Step, dict[str, Any]]:
        """The first oracle that runs it in float32 says what is right. One in float64 must agree with that."""
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            return _Step(lambda _: [], {}, []), {node.output[0]: _as(to_array(node.attribute[0].t), F64)}
        errors: list[OracleError] = []
        plain = next(self._candidates(node, F32, errors), None)
        for step, results in self._candidates(node, F64, errors):
            agrees = plain is None or all(_agree(results[name], plain[1][name]) for name in step.outputs)
            if agrees and (not varying or self._resolves_a_nudge(step, results, varying)):
                return step, results
        if plain is None:
            raise errors[0] if errors else OracleError(f"no oracle is trusted with {node.op_type}")
        self.in_float32 += [node] * (bool(varying) and any(map(_has_floats, plain[1].values())))
        return plain

    def _candidates(
        self, node: onnx.NodeProto, dtype: np.dtype, errors: list[OracleError]
    ) -> Iterator[tuple[_Step, dict[str, Any]]]:
        fixed = _only_float32(node, self._model)
        inputs = {name: F32 if name in fixed else dtype for name in reads(node)}
        alone = _alone(
            node, self._model, {name: _as(self.values[name], inputs[name]) for name in inputs}, dtype
        )
        for oracle in self._oracles:
            try:
                step = _Step(oracle(alone), inputs, list(filter(None, node.output)))
                yield step, step(self.values)
            except OracleError as error:
                errors.append(error)

    def _resolves_a_nudge(self, step: _Step, results: Values, varying: Collection[str]) -> bool:
        """Some kernels take float64, and compute a part of it in float32. Then a tiny change has no share in it."""

        def slopes(size: float) -> list[np.ndarray]:
            moved = {
                name: x + size * np.cos(np.arange(x.size)).reshape(x.shape)
                for name in step.inputs
                if name in varying and is_float(x := self.values[name])
            }
            after = step(self.values | moved)
            return [(after[name] - y) / size for name, y in results.items() if is_float(y)]

        with contextlib.suppress(OracleError, ValueError), np.errstate(all="ignore"):
            return all(map(_mostly_alike, slopes(_NUDGE), slopes(_NUDGE * 1e4)))
        return False


def _mostly_alike(fine: np.ndarray, coarse: np.ndarray) -> bool:
    """A few elements may lie at a kink."""
    allowed = 1e-3 * np.abs(coarse) + 1e-4 * np.abs(np.nan_to_num(coarse)).max(initial=0)
    return bool(np.sum(np.abs(fine - coarse) > allowed) <= 0.05 * np.count_nonzero(coarse))


def _as(x: Any, dtype: np.dtype | None) -> Any:
    if isinstance(x, list):
        return [_as(item, dtype) for item in x]
    with np.errstate(all="ignore"):
        return np.asarray(x, dtype) if is_float(x) else x


def _has_floats(x: Any) -> bool:
    return any(map(is_float, x)) if isinstance(x, list) else is_float(x)


def _agree(a: Any, b: Any) -> bool:
    if isinstance(a, list) or isinstance(b, list):
        return isinstance(a, type(b)) and len(a) == len(b) and all(map(_agree, a, b))
    if not is_float(a) or np.shape(a) != np.shape(b):
        return bool(np.array_equal(a, b))
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, 1e-3, 1e-3 * scale + 1e-6, equal_nan=True))


def _only_float32(node: onnx.NodeProto, model: onnx.ModelProto) -> set[str]:
    """Such as Resize's scales."""
    opset = next((entry.version for entry in model.opset_import if entry.domain == node.domain), 1)
    schema = find_schema(node.domain, node.op_type, opset)
    formals = schema.proto.inputs if schema else ()
    return {
        name for name, formal in list(zip(node.input, formals))[1:] if "tensor(double)" not in formal.types
    }


def _alone(node: onnx.NodeProto, model: onnx.ModelProto, values: Values, dtype: np.dtype) -> onnx.ModelProto:
    """A model of this node, in which every float is of this type."""

    def declared(name: str, x: Any) -> onnx.ValueInfoProto:
        if isinstance(x, list):
            return helper.make_tensor_sequence_value_info(name, type_code(x[0].dtype if x else dtype), None)
        if x is None:
            raise OracleError("an empty optional cannot be passed from node to node")
        return helper.make_tensor_value_info(name, type_code(x.dtype), None)

    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "node", [declared(*each) for each in values.items()], outputs)
    code, attributes = type_code(dtype), [each for inner in all_nodes(graph.node) for each in inner.attribute]
    for attribute in attributes:
        if attribute.name in ("to", "dtype", "output_dtype") and attribute.i in _FLOATS:
            attribute.i = code
    for body in all_graphs(graph)[1:]:
        del body.value_info[:]
        for value in (*body.input, *body.output):
            if value.type.tensor_type.elem_type in _FLOATS:
                value.type.tensor_type.elem_type = code
    for tensor in (
        *(t for body in all_graphs(graph) for t in body.initializer),
        *(each.t for each in attributes),
    ):
        if tensor.data_type in _FLOATS:
            tensor.CopyFrom(from_array(_as(to_array(tensor), dtype), tensor.name))
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4))
