"""The body of an If, Loop or Scan, as a function that a rule can call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from torch_mlir import ir

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph import trace
from tmpatch.graph.builder import aten, layout
from tmpatch.graph.builder.either import Either, Split, settled
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.declared import Declared
from tmpatch.graph.node import identity, node_info, onnx_name
from tmpatch.graph.trace import Value
from tmpatch.report import Blocker, NodeInfo, Rewrite
from tmpatch.rewrite.decision import Fate
from tmpatch.rewrite.operators import tensor_of, true_value
from tmpatch.rewrite.reading import FunctionReader, Unchecked, Untyped, rewrites_of

Findings = dict[Hashable, Rewrite | NodeInfo | Blocker | None]
"""What became of the nodes in a graph. A NodeInfo is for a kept one; None, for one after a blocked one."""

_is_on_trial: ContextVar[bool] = ContextVar("tmpatch_graphs_on_trial", default=False)


@contextlib.contextmanager
def on_trial(holds: bool = True) -> Iterator[None]:
    """Meanwhile a graph's invalid node raises InvalidModel and is not blocked, since it may never be reached."""
    token = _is_on_trial.set(holds)
    try:
        yield
    finally:
        _is_on_trial.reset(token)


class Graph:
    """Calling it builds the graph's nodes, each through its rule, on the given arguments.

    `inputs` and `outputs` are the types that the model declares.
    """

    def __init__(
        self,
        block: ir.Block,
        reader: FunctionReader,
        outer: Callable[[ir.Value], Any],
        findings: Findings,
        is_in_place: bool,
    ) -> None:
        self._ops = [op.operation for op in block.operations]
        self._arguments = list(block.arguments)
        self._reader, self._outer, self._findings = reader, outer, findings
        self.inputs: list[Declared] = [reader.declared(argument) for argument in self._arguments]
        self.outputs: list[Declared] = [reader.declared(value) for value in self._ops[-1].operands]
        # For the engine: whether the graph in the module will not do, and what the last call was given.
        self.is_changed = not is_in_place
        self.last_arguments: tuple[Any, ...] = ()
        self.last_results: list[Any] = []
        self._values: dict[ir.Value, Any] = {}

    def __call__(self, *arguments: Any) -> list[Any]:
        if len(arguments) != len(self._arguments):
            raise InvalidModel(f"its graph has {len(self._arguments)} inputs, but is given {len(arguments)}")
        self.last_arguments = arguments
        values = self._values = dict(zip(self._arguments, arguments))

        def fact(value: ir.Value) -> Any:
            return values[value] if value in values else self._outer(value)

        for op in self._ops[:-1]:
            name = onnx_name(op)
            results = self._copy(op, fact) if name is None else self._build(op, name, fact)
            values.update(zip(op.results, results))
        results = list(map(fact, self._ops[-1].operands))
        for result in results:
            if isinstance(result, Untyped):
                raise Unsupported(result.why) if result.why else Unchecked
        self.last_results = results = list(map(settled, results, self.outputs))
        return results

    def only_case(self, start: ir.Operation, results: Sequence[Any], split: Split) -> bool | None:
        """Trace the nodes after `start` to see if only one case of a split can be valid. None if both can."""
        values = dict(zip(start.results, results))

        def fact(value: ir.Value) -> Any:
            return values[value] if value in values else self._outer(value)

        def uses_of(made: Iterable[ir.Value]) -> int:
            return sum(len(list(value.uses)) for value in made if isinstance(fact(value), Either))

        pending = uses_of(start.results)
        with trace.scope(start.location), contextlib.suppress(Unsupported):
            for op in self._ops[self._ops.index(start) + 1 : -1]:
                name = onnx_name(op)
                pending -= sum(isinstance(fact(value), Either) for value in op.operands)
                values.update(
                    zip(op.results, self._copy(op, fact) if name is None else self._build(op, name, fact))
                )
                pending += uses_of(op.results)
                if is_blocked(self._findings):
                    return split.usual
                if split.settled is not None or not pending:
                    return split.settled
            for value, declared in zip(self._ops[-1].operands, self.outputs):
                settled(fact(value), declared)
        return split.settled

    def producers(self, position: int) -> Iterator[tuple[str, list[Any], bool]]:
        """After a call: the node that gives a result, the one that gives its first operand, and so on.

        Each is its op, its operands, and whether the same op is on that first operand outside the graph too. It
        ends at a value that is from outside, is known, or comes from anything but a plain ONNX node.
        """
        values, value = self._values, self._ops[-1].operands[position]
        while (
            value in values
            and isinstance(value, ir.OpResult)
            and getattr(values[value], "known", None) is None
        ):
            op = value.owner.operation
            name = onnx_name(op)
            if name is None or not len(op.operands) or len(op.regions):
                return
            operands = [values[each] if each in values else self._outer(each) for each in op.operands]
            yield name, operands, _has_twin(op, name, values)
            value = op.operands[0]

    def attempt(self, *arguments: Any) -> list[Any] | None:
        """As a call, but None if a node in the graph is blocked.

        The rule can then go on for the sake of types. Its node is refused unless a later call gets through.
        """
        try:
            return self(*arguments)
        except Unchecked:
            if is_blocked(self._findings):
                return None
            raise

    def _build(self, op: ir.Operation, name: str, fact: Callable[[ir.Value], Any]) -> list[Any]:
        reader, dispatcher = self._reader, trace.frame().engine
        node = reader.node(op, name, fact)
        earlier = self._findings.pop(identity(op), None)
        try:
            reader.complete(node, graphs_of(op, reader, fact, self._findings, is_in_place=False))
            results, outcome = dispatcher.call(node, op.location)
        except Exception as error:
            if isinstance(error, InvalidModel) and _is_on_trial.get():
                self._findings.update({identity(op): earlier} if earlier else {})
                raise
            self._findings[identity(op)] = (
                None if isinstance(error, Unchecked) else reader.blocker(op, node, error)
            )
            types = reader.fallback_types(node)
            return [tensor_of(Value(t.text), t) if t.is_complete else Untyped(None) for t in types]
        if outcome.fate is Fate.REWRITTEN:
            self._findings.update(rewrites_of(op, node, outcome, dispatcher.table.target))
            self.is_changed = True
        elif outcome.fate is Fate.KEPT:
            self._findings[identity(op)] = node_info(op, node)
        return results

    def _copy(self, op: ir.Operation, fact: Callable[[ir.Value], Any]) -> list[Any]:
        """An op that is not ONNX's, such as one that an earlier pass put here, is taken over as it is."""
        reader = self._reader
        regions = []
        for region in op.regions:
            with trace.scope(op.location) as block:
                inner = Graph(region.blocks[0], reader, fact, self._findings, is_in_place=False)
                block.arguments = [Value(declared.text) for declared in inner.inputs]
                results = inner(*map(self._opaque, inner._arguments, block.arguments))
                ending = inner._ops[-1]
                trace.record(ending.name, list(map(_as_declared, results, inner.outputs)))
            regions.append(block)
        operands = [_as_declared(self._fact_or_value(v, fact), reader.declared(v)) for v in op.operands]
        types = [reader.declared(result).text for result in op.results]
        values = trace.record(op.name, operands, types, dict(op.attributes.items()), regions, op.location)
        return list(map(self._opaque, op.results, values))

    def _opaque(self, source: ir.Value, value: Value) -> Any:
        fact = self._reader.from_type(source, value)
        return value if isinstance(fact, Untyped) else fact

    def _fact_or_value(self, value: ir.Value, fact: Callable[[ir.Value], Any]) -> Any:
        known = fact(value)
        return Value(self._reader.declared(value).text, mlir=value) if isinstance(known, Untyped) else known


def _has_twin(op: ir.Operation, name: str, inside: dict[ir.Value, Any]) -> bool:
    """Whether the same op is on the same value outside, where it could stand in for this one."""
    users = (use.owner.operation for use in op.operands[0].uses)
    return any(
        onnx_name(user) == name and user.results[0] not in inside and onnx_name(user.parent) is None
        for user in users
    )


def is_blocked(findings: Findings) -> bool:
    return not all(isinstance(finding, Rewrite | NodeInfo) for finding in findings.values())


def _as_declared(x: Any, declared: Declared) -> Value:
    x = settled(x, declared)
    return layout.cast_value(true_value(x), declared.text) if isinstance(x, Tensor) else aten.operand(x)


def graphs_of(
    op: ir.Operation,
    reader: FunctionReader,
    fact: Callable[[ir.Value], Any],
    findings: Findings,
    is_in_place: bool,
) -> list[Graph]:
    blocks = [block for region in op.regions for block in region.blocks]
    if not all(len(block.operations) for block in blocks):
        raise InvalidModel("one of its graphs is empty")
    return [Graph(block, reader, fact, findings, is_in_place) for block in blocks]
