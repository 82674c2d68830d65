"""What a recipe builds its model with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper

from tmpatch.graph.arrays import from_array, numpy_type, type_code
from tmpatch.rewrite.schema import find_schema
from tmpatch.testing.sweep.dice import FLOATS, PLAIN, Dice, Shape

TensorType = tuple[Any, Sequence[int | None]]


@dataclass(eq=False)
class Value:
    """A value in the graph. `array` is known for inputs and constants."""

    name: str
    array: np.ndarray | None = None


class Draw(Dice):
    """One model in the making, for `op` at schema `version`. Results that nothing uses become its outputs."""

    def __init__(
        self, seed: Sequence[int], op: str, domain: str, versions: Sequence[int], newest: int
    ) -> None:
        super().__init__(seed)
        self.op, self.domain = op, domain
        self.version = versions[-1] if self.chance(0.3) else self.pick(*versions)
        last = min((v - 1 for v in versions if v > self.version), default=newest)
        self.opset = self.pick(self.version, self.integer(self.version, last))
        self.opsets = {"": self.opset} if not domain else {"": 21, domain: self.opset}
        schema = find_schema(domain, op, self.opset)
        self.schema: defs.OpSchema | None = schema.proto if schema else None
        self.dims = self.pick("static", "static", "static", "named", "unique", "unnamed")
        self.feeds: dict[str, np.ndarray] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.expected: list[np.ndarray] | None = None
        self.restated: dict[str, Any] = {}
        self.defaults: dict[str, np.ndarray] = {}
        self.spelled_out: dict[str, list[str]] = {}
        self.widened: list[np.dtype] = []
        self._graph = onnx.GraphProto(name="case")
        self._scope = self._graph
        self._unused: dict[str, Value] = {}
        self._kept: list[Value] = []
        self._types: dict[str, np.dtype] = {}
        self._dynamic_sizes = {n for n in range(64) if self.chance(0.7)}
        self._count = 0

    def has(self, name: str) -> bool:
        """Whether this version of the op has an attribute or input of that name."""
        schema = self.schema
        return schema is not None and (
            name in schema.attributes or any(i.name == name for i in schema.inputs)
        )

    def allowed(self, constraint: str) -> list[np.dtype]:
        """Every tensor type that a constraint lists, narrow ones too; no strings or complex numbers."""
        assert self.schema is not None
        listed = {c.type_param_str: c.allowed_type_strs for c in self.schema.type_constraints}
        names = [t[7:-1].upper() for t in listed.get(constraint, [constraint]) if t.startswith("tensor(")]
        dtypes = [numpy_type(getattr(onnx.TensorProto, name)) for name in sorted(names)]
        return [dtype for dtype in dtypes if dtype.kind not in "Oc"]

    def dtype(self, which: int | str = 0, among: Sequence[Any] = PLAIN) -> np.dtype:
        """The type of an input (by position) or constraint (by name); drawn once for each constraint."""
        assert self.schema is not None
        constraint = which if isinstance(which, str) else self.schema.inputs[which].type_str
        if constraint not in self._types:
            options = [dtype for dtype in self.allowed(constraint) if dtype in among]
            usual = FLOATS[0] in options and self.chance(0.25)
            self._types[constraint] = FLOATS[0] if usual else self.pick(*options)
        return self._types[constraint]

    def signed(self, index: int, size: int) -> int:
        """An axis or index, counted from the back half of the time where the opset allows that."""
        return index - size if self.opsets[""] >= 11 and self.chance() else index

    def axis(self, rank: int) -> int:
        return self.signed(self.integer(0, rank - 1), rank)

    def axes(self, rank: int, count: int | None = None) -> list[int]:
        return [self.signed(axis, rank) for axis in self.sample(rank, count)]

    def indices(self, shape: Shape, size: int, dtype: Any) -> np.ndarray:
        return self.values(shape, dtype, -size if self.signed(0, 1) else 0, size - 1)

    def input(self, array: np.ndarray, *, static: bool = False) -> Value:
        """An operand that is known only at run time."""
        value = Value(self._name("x"), array)
        dims = [n if static else self._dim(n) for n in array.shape]
        self._graph.input.append(helper.make_tensor_value_info(value.name, type_code(array.dtype), dims))
        self.feeds[value.name] = self.arrays[value.name] = array
        return value

    def constant(self, array: Any) -> Value:
        """An operand that is stored in the model, in any of the ways that exporters store one."""
        value = Value(self._name("c"), np.asarray(array))
        array = self.arrays[value.name] = np.asarray(array)
        tensor = self.tensor(array, value.name)
        if array.dtype in PLAIN and self.opsets[""] >= 13 and self.chance(0.3):
            self._scope.node.append(helper.make_node("Constant", [], [value.name], value=tensor))
        else:
            self._scope.initializer.append(tensor)
        return value

    def tensor(self, array: np.ndarray, name: str = "") -> onnx.TensorProto:
        if array.dtype.name in ("float32", "int32", "int64") and self.chance(0.2):
            return helper.make_tensor(name, type_code(array.dtype), array.shape, array.ravel().tolist())
        return from_array(array, name)

    def parameter(self, array: Any) -> Value:
        """A small operand such as axes or a scale: mostly constant, and of static shape."""
        array = np.asarray(array)
        return self.constant(array) if self.chance(0.65) else self.input(array, static=True)

    def default(self, array: Any) -> Value:
        """An optional operand that the model leaves out. The oracles, which need it, are given this value."""
        value = Value(self._name("default"), np.asarray(array))
        self.defaults[value.name] = np.asarray(array)
        return value

    def node(self, *inputs: Any, op: str | None = None, **named: Any) -> Value:
        """Add a node with one result. See `results`."""
        return self.results(*inputs, outputs=1, op=op, **named)[0]

    def results(
        self, *inputs: Any, outputs: int | Sequence[bool], op: str | None = None, **named: Any
    ) -> list[Value]:
        """Add a node of the op under test, or of the standard op `op`.

        An array among `inputs` becomes an input or a constant; None leaves the operand out. A keyword
        becomes the attribute or the input of that name, whichever this version has, or else is dropped.
        `outputs` is a count, or says which are present.
        """
        domain = "" if op else self.domain
        op = op or self.op
        found = find_schema(domain, op, self.opsets[domain])
        schema = found.proto if found else None
        operands = [self._operand(operand, first=not i) for i, operand in enumerate(inputs)]
        formals = [formal.name for formal in schema.inputs] if schema else []
        attributes = {}
        for name, given in named.items():
            if given is not None and (schema is None or name in schema.attributes):
                is_scalar = isinstance(given, np.ndarray) and not given.ndim
                attributes[name] = given.item() if is_scalar else given
            elif given is not None and name in formals:
                operands += [None] * (formals.index(name) + 1 - len(operands))
                given = np.array(given, np.int64) if isinstance(given, list | int) else given
                operands[formals.index(name)] = given if isinstance(given, Value) else self.parameter(given)
        present = [True] * outputs if isinstance(outputs, int) else list(outputs)
        made = [Value(self._name("y")) if wanted else None for wanted in present]
        stated = [None if value and value.name in self.defaults else value for value in operands]
        node = helper.make_node(op, _names(stated), _names(made), self._name(op), domain=domain)
        if stated != operands:
            self.spelled_out[node.name] = _names(operands)
        for name, given in attributes.items():
            formal: Any = schema and schema.attributes[name]
            given = given.tolist() if isinstance(given, np.ndarray) else given
            node.attribute.append(helper.make_attribute(name, given, attr_type=formal and int(formal.type)))
        self._scope.node.append(node)
        for name in node.input:
            self._unused.pop(name, None)
        values = [value for value in made if value]
        if self._scope is self._graph:
            self._unused.update((value.name, value) for value in values)
        return values

    def body(
        self, build: Callable[..., Sequence[Value]], takes: Sequence[TensorType], gives: Sequence[TensorType]
    ) -> onnx.GraphProto:
        """A subgraph. `build` gets a value for each (type, shape) in `takes`, and may use outer values."""
        graph = onnx.GraphProto(name=self._name("body"))
        outer, self._scope = self._scope, graph
        arguments = [Value(self._name("a")) for _ in takes]
        results = build(*arguments)
        self._scope = outer
        for infos, values, types in ((graph.input, arguments, takes), (graph.output, results, gives)):
            for value, (dtype, shape) in zip(values, types, strict=True):
                dims = [n if self.dims == "static" else None for n in shape]
                infos.append(helper.make_tensor_value_info(value.name, type_code(dtype), dims))
        return graph

    def keep(self, value: Value) -> None:
        """Make a result an output of the model, although a later node uses it."""
        self._kept.append(value)

    def expect(self, *outputs: Any) -> None:
        """Give the spec's answer, for a form that neither oracle computes."""
        self.expected = [np.asarray(output) for output in outputs]

    def restate(self, **attributes: Any) -> None:
        """Show the oracles the last node with other attributes that mean the same; None removes one."""
        self.restated = attributes

    def widen(self, dtype: Any) -> None:
        """Have the oracles compute in f32 in place of a type that they lack, as they do for f16 and bf16."""
        self.widened.append(np.dtype(dtype))

    def model(self) -> onnx.ModelProto:
        """The model, with untyped outputs."""
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        ir_version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=ir_version)
        for name in dict.fromkeys([*self._unused, *(value.name for value in self._kept)]):
            model.graph.output.add(name=name)
        return model

    def _operand(self, operand: Any, *, first: bool) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        array = np.asarray(operand)
        if array.dtype not in PLAIN or self.chance(0.06 if first else 0.35):
            return self.constant(array)
        return self.input(array)

    def _dim(self, size: int) -> int | str | None:
        if self.dims == "named":
            return f"n{size}" if size in self._dynamic_sizes else size
        if self.dims == "static" or self.chance(0.35):
            return size
        return self._name("d") if self.dims == "unique" else None

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"


def _names(values: Sequence[Value | None]) -> list[str]:
    names = [value.name if value else "" for value in values]
    while names and not names[-1]:
        names.pop()
    return names
