"""What a whole graph is built with: a draw that knows its values at several sizes, by running them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper

from tmpatch.graph.arrays import type_code
from tmpatch.importer.walk import all_nodes
from tmpatch.testing.compare import DEFAULT_TOLERANCE
from tmpatch.testing.oracles import OracleError, onnxruntime_runner
from tmpatch.testing.sweep.draw import Draw, Value

T = TypeVar("T")
Size = tuple[int, ...]
"""The length of an axis in each run."""

RUNS = 4
MOST_NODES = 30
_MOST_ELEMENTS = 12_000
_LARGEST_VALUE = 1000
_ROUNDING = 1e-6
"""How far two right implementations of a step may be apart, relative to its result."""
_MOVES_VALUES = frozenset(
    "Concat Expand Flatten Gather Identity Reshape Shape Slice Split Squeeze Tile Transpose Unsqueeze".split()  # noqa: SIM905
)


class Misfit(Exception):
    """A step does not suit its operands in some run, or rounding could change its result."""


def require(condition: object) -> None:
    if not condition:
        raise Misfit


def fixed(size: Size) -> int | None:
    """The length, if all runs have the same."""
    return size[0] if len(set(size)) == 1 else None


class GraphDraw(Draw):
    """One model that is valid at the sizes of all its runs.

    A value that a step asks about is computed twice for each run: plainly, and with the noise of rounding
    added along the way. A step on which the two part has no one right answer, and is a misfit.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dims = self.pick("static", "named", "named", "named", "unique", "unnamed", "unnamed")
        self.runs: list[dict[str, np.ndarray]] = [{} for _ in range(RUNS)]
        self.pool: list[Value] = []
        """The float tensors that later steps may use."""
        self._known: dict[str, list[np.ndarray]] = {}
        self._producers: dict[str, tuple[int, onnx.NodeProto]] = {}
        self._size_names: dict[Size, str] = {}
        self._empty_runs = self.chance(0.6)

    @property
    def is_static(self) -> bool:
        return self.dims == "static"

    @property
    def is_outermost(self) -> bool:
        return self._scope is self._graph

    @property
    def node_count(self) -> int:
        """Without Constants. A body counts once it is part of a node."""
        return sum(node.op_type != "Constant" for node in all_nodes(self._graph.node))

    def free_size(self, low: int = 2, high: int = 5, *, may_be_empty: bool = True) -> Size:
        """A dynamic dim. It is often 1 in the third run, and 0 in the fourth."""
        first, second = (low + n for n in self.sample(high - low + 1, 2))
        if self.is_static:
            return (self.pick(first, first, first, 1),) * RUNS
        empty = self._empty_runs and may_be_empty and self.chance(0.6)
        return first, second, self.pick(1, 1, 1, high + 1), 0 if empty else self.pick(1, low, high + 2)

    def feed(
        self, sizes: Sequence[Size | int], dtype: Any = np.float32, low: float = -2, high: float = 2
    ) -> Value:
        """An input of the model."""
        axes = [(size,) * RUNS if isinstance(size, int) else size for size in sizes]
        require(all(np.prod([axis[run] for axis in axes]) <= _MOST_ELEMENTS for run in range(RUNS)))
        arrays = [self.values([axis[run] for axis in axes], dtype, low, high) for run in range(RUNS)]
        value = Value(self._name("x"), arrays[0])
        dims = [self._declared(axis) for axis in axes]
        self._graph.input.append(helper.make_tensor_value_info(value.name, type_code(dtype), dims))
        for feeds, array in zip(self.runs, arrays):
            feeds[value.name] = array
        self.arrays[value.name], self._known[value.name] = arrays[0], arrays * 2
        return value

    def weights(self, *shape: int, low: float = -1, high: float = 1) -> Value:
        return self.constant(self.values(shape, np.float32, low, high))

    def constant(self, array: Any) -> Value:
        """A Python float is a float32."""
        value = super().constant(np.float32(array) if isinstance(array, float) else array)
        self._known[value.name] = [self.arrays[value.name]] * (2 * RUNS)
        return value

    def parameter(self, array: Any) -> Value:
        return self.constant(array)

    def apply(self, op: str, *inputs: Any, **named: Any) -> Value:
        return self.results(*inputs, outputs=1, op=op, **named)[0]

    def results(
        self, *inputs: Any, outputs: int | Sequence[bool], op: str | None = None, **named: Any
    ) -> list[Value]:
        require(onnx.defs.has(op or "", self.opset))
        values = super().results(*inputs, outputs=outputs, op=op, **named)
        self._producers.update((value.name, (self._count, self._scope.node[-1])) for value in values)
        return values

    def sizes(self, value: Value) -> list[Size]:
        return list(zip(*(array.shape for array in self.computed(value))))

    def computed(self, value: Value) -> list[np.ndarray]:
        """The value in each run."""
        if value.name not in self._known:
            self._known[value.name] = self._compute(value.name)
        return self._known[value.name][:RUNS]

    def attempt(self, step: Callable[[], T]) -> T | None:
        """The step's result; or None for a misfit, which leaves no trace in the model."""
        scope, unused = self._scope, dict(self._unused)
        lists: list[Any] = [scope.node, scope.initializer, self._graph.input, self.pool, self._kept]
        lengths = list(map(len, lists))
        try:
            result = step()
            require(self.node_count <= MOST_NODES)
            for value in (*self._unused.values(), *self._kept) if self.is_outermost else ():
                self.computed(value)
            return result
        except Misfit:
            for value in self._graph.input[lengths[2] :]:
                for feeds in self.runs:
                    del feeds[value.name]
            for items, length in zip(lists, lengths):
                del items[length:]
            self._scope, self._unused = scope, unused
            return None

    def subgraph(
        self, build: Callable[..., Sequence[Value]], *examples: Value | np.generic, grows: bool = False
    ) -> onnx.GraphProto:
        """A body. Its arguments start as the `examples`; if it `grows` them, no sizes are declared."""
        graph = onnx.GraphProto(name=self._name("body"))
        arguments = [Value(self._name("a")) for _ in examples]
        for argument, example in zip(arguments, examples):
            is_scalar = isinstance(example, np.generic)
            arrays = [np.asarray(example)] * RUNS if is_scalar else self.computed(example)  # type: ignore[arg-type]
            self._known[argument.name] = arrays * 2
        outer, pool_size, self._scope = self._scope, len(self.pool), graph
        results = [
            self.apply("Identity", value) if self._is_outer(value) else value for value in build(*arguments)
        ]
        self._scope = outer
        del self.pool[pool_size:]
        with_sizes = not grows and (self.is_static or self.chance())
        for infos, values in ((graph.input, arguments), (graph.output, results)):
            infos.extend(self._described(value, with_sizes) for value in values)
        return graph

    def guarded(self, build: Callable[[], Value]) -> onnx.GraphProto:
        """A branch that only its condition makes valid. It is not run by itself, and its result has no shape."""
        graph = onnx.GraphProto(name=self._name("branch"))
        outer, self._scope = self._scope, graph
        graph.output.append(helper.make_tensor_value_info(build().name, onnx.TensorProto.FLOAT, None))
        self._scope = outer
        return graph

    def _is_outer(self, value: Value) -> bool:
        return all(value.name not in node.output for node in self._scope.node)

    def _described(self, value: Value, with_sizes: bool) -> onnx.ValueInfoProto:
        dims = [fixed(size) if with_sizes else None for size in self.sizes(value)]
        if not self.is_static:  # Sizes that follow from the data may be equal in all runs by chance.
            dims = [n if n in self._fixed_input_sizes() else None for n in dims]
        return helper.make_tensor_value_info(value.name, type_code(self.computed(value)[0].dtype), dims)

    def _fixed_input_sizes(self) -> set[int]:
        dims = (dim for value in self._graph.input for dim in value.type.tensor_type.shape.dim)
        return {dim.dim_value for dim in dims if dim.dim_value}

    def _declared(self, size: Size) -> int | str | None:
        if fixed(size) is not None and (self.is_static or self.chance(0.93)):
            return size[0]
        if self.dims == "named":
            return self._size_names.setdefault(size, self._name("n"))
        return self._name("d") if self.dims == "unique" else None

    def _operand(self, operand: Any, *, first: bool) -> Value | None:
        return operand if operand is None or isinstance(operand, Value) else self.constant(operand)

    def _compute(self, name: str) -> list[np.ndarray]:
        nodes, operands = self._recipe_of(name)
        inputs = [
            helper.make_tensor_value_info(n, type_code(self._known[n][0].dtype), None) for n in operands
        ]
        graph = helper.make_graph(nodes, "step", inputs, [onnx.ValueInfoProto(name=name)])
        try:
            run = onnxruntime_runner(
                helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
            )
            arrays = [run({n: self._known[n][i] for n in operands})[0] for i in range(2 * RUNS)]
        except OracleError:
            raise Misfit from None
        plain, noisy = arrays[:RUNS], arrays[RUNS:]
        require(len({array.ndim for array in plain}) == 1 and plain[0].ndim <= 5)
        require(
            all(
                array.size <= _MOST_ELEMENTS and _is_steady(array, other)
                for array, other in zip(plain, noisy)
            )
        )
        if plain[0].dtype.kind == "f" and any(node.op_type not in _MOVES_VALUES for node in nodes):
            noisy = list(map(self._with_noise, noisy))
        return plain + noisy

    def _recipe_of(self, name: str) -> tuple[list[onnx.NodeProto], list[str]]:
        """The nodes that lead from known values to this one, and those values."""
        nodes: dict[int, onnx.NodeProto] = {}
        operands: dict[str, None] = {}
        pending = [name]
        while pending:
            wanted = pending.pop()
            if wanted in self._known and not any(wanted in node.output for node in nodes.values()):
                operands[wanted] = None
            elif (place := self._producers[wanted])[0] not in nodes:
                nodes[place[0]] = place[1]
                pending += _free_names(place[1])
        made = {output for node in nodes.values() for output in node.output}
        return [nodes[order] for order in sorted(nodes)], [n for n in operands if n not in made]

    def _with_noise(self, array: np.ndarray) -> np.ndarray:
        magnitude = np.abs(array) + 0.3 * np.abs(array).sum() / max(array.size, 1)
        noise = _ROUNDING * magnitude * self.rng.choice([-1, -0.5, 0.5, 1], array.shape) * (array != 0)
        return np.asarray(array + noise, array.dtype)


def _is_steady(plain: np.ndarray, noisy: np.ndarray) -> bool:
    if plain.shape != noisy.shape or plain.dtype.kind != "f":
        return np.array_equal(plain, noisy)
    allowed = DEFAULT_TOLERANCE.atol + DEFAULT_TOLERANCE.rtol * np.abs(plain)
    return bool(np.all((np.abs(plain) <= _LARGEST_VALUE) & (np.abs(plain - noisy) <= allowed / 2)))


def _free_names(node: onnx.NodeProto) -> list[str]:
    """Its operands, and what its bodies take from outside."""
    names = [name for name in node.input if name]
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        names += [name for inner in body.node for name in _free_names(inner) if name not in own]
    return names
