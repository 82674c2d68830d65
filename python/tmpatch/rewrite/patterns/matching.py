"""Finds the nodes that a term stands for."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch_mlir import ir

from tmpatch.graph import trace
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.declared import Declared
from tmpatch.graph.dtype import BF16, F16, F32
from tmpatch.graph.node import Node
from tmpatch.rewrite.patterns.terms import Alternatives, Number, Operation, Term, Variable

IDENTITIES = ("Identity", "Cast")
"""Exporters leave these between any two ops. A match passes over those that change nothing."""
_COMMUTATIVE = ("Add", "Mul", "Max", "Min", "And", "Or", "Equal")
# Exporters write such constants as the root of 2 to about the digits of their type.
_CLOSENESS = {F16: 1e-3, BF16: 8e-3, F32: 1e-6}


@dataclass(frozen=True, eq=False)
class MatchedNode:
    """One node of a match. Calling it builds the same op, with its attributes, on other inputs."""

    op: str
    domain: str
    opset: int
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]
    """With the schema's defaults."""
    results: Sequence[Any]
    node: Node = field(repr=False)
    sources: Mapping[Hashable, Node] = field(repr=False)
    """The model's nodes that it stands for."""
    values: Sequence[ir.Value] = field(repr=False)
    """The model's values that its results stand for."""

    def __call__(self, *inputs: Tensor | None, **attributes: Any) -> Any:
        operands = list(inputs)
        while operands and operands[-1] is None:
            operands.pop()
        outputs = [Declared()] * len(self.results)
        node = Node(self.op, self.domain, self.opset, operands, self.node.attributes | attributes, outputs)
        results = trace.frame().engine.call(node)[0]
        return results[0] if len(results) == 1 else results


@dataclass(frozen=True)
class Match:
    """The nodes that a pattern has matched: the last one first, then those that give its operands, in turn."""

    nodes: tuple[MatchedNode, ...] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)

    @property
    def result(self) -> Tensor:
        """What the model computes here. It tells the type and shape that the pattern must give."""
        result: Tensor = self.nodes[0].results[0]
        return result

    def all(self, op: str) -> list[MatchedNode]:
        return [node for node in self.nodes if node.op == op]

    def __getitem__(self, op: str) -> MatchedNode:
        if op not in self:
            raise KeyError(f"no {op} is among the matched nodes")
        return self.all(op)[0]

    def __contains__(self, op: str) -> bool:
        return any(node.op == op for node in self.nodes)


Producers = Callable[[Tensor], Sequence[MatchedNode]]


def matches(term: Operation, node: MatchedNode, found: Match, producers: Producers) -> Iterator[Match]:
    """Every way in which the node, and those before it, fit the term and what is `found` already."""
    if (term.op, term.domain) != (node.op, node.domain) or (term.output is None and len(node.results) != 1):
        return
    if node.attributes.get("broadcast") and "axis" in node.attributes:
        return  # Before opset 7, an operand can be aligned with any axis.
    if any(node.attributes.get(name) != wanted for name, wanted in term.attributes.items()):
        return
    found = _with(found, node)
    yield from _all_fit(term.operands, node.inputs, found, producers)
    if node.op in _COMMUTATIVE and len(node.inputs) == 2 and node.inputs[0] is not node.inputs[1]:
        yield from _all_fit(term.operands, node.inputs[::-1], found, producers)


def _all_fit(
    terms: Sequence[Term], inputs: Sequence[Any], found: Match, producers: Producers
) -> Iterator[Match]:
    if not terms:
        yield from [found] if all(x is None for x in inputs) else []
    elif isinstance(first := terms[0], Variable) and first.is_variadic:
        yield replace(found, variables={**found.variables, first.name: list(inputs)})
    else:
        for further in _fits(first, inputs[0] if inputs else None, found, producers):
            yield from _all_fit(terms[1:], inputs[1:], further, producers)


def _fits(term: Term, x: Any, found: Match, producers: Producers) -> Iterator[Match]:
    if isinstance(term, Alternatives):
        for each in term.terms:
            yield from _fits(each, x, found, producers)
    elif isinstance(term, Variable):
        if term.name not in found.variables:
            yield replace(found, variables={**found.variables, term.name: x})
        elif _are_one(found.variables[term.name], x):
            yield found
    elif isinstance(term, Number):
        if x is not None and _is_number(x, term.value):
            yield found
    elif isinstance(term, Operation) and x is not None:
        for node in producers(x):
            if _is_identity(node) and term.op != node.op:
                yield from _fits(term, node.inputs[0], _with(found, node), producers)
            elif term.output is None or list(node.results[term.output : term.output + 1]) == [x]:
                yield from matches(term, node, found, producers)


def _with(found: Match, node: MatchedNode) -> Match:
    return found if node in found.nodes else replace(found, nodes=(*found.nodes, node))


def _is_identity(node: MatchedNode) -> bool:
    return node.op in IDENTITIES and not node.domain and node.inputs[0].dtype is node.results[0].dtype


def _are_one(a: Tensor | None, b: Tensor | None) -> bool:
    """Exporters write a small constant anew for each of its users."""
    if a is None or b is None or a is b:
        return a is b
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.is_constant and b.is_constant and a.known is not None:
        return a.load().tobytes() == b.load().tobytes()
    return a.value is b.value


def _is_number(x: Tensor, number: float) -> bool:
    if not x.is_constant or x.size != 1:
        return False
    closeness = 0 if float(number * 2).is_integer() else _CLOSENESS.get(x.dtype, 1e-15)
    return math.isclose(float(x.load().flat[0]), number, rel_tol=closeness)
