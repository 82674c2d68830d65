"""Offers a node, with those before it, to the patterns."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torch_mlir import ir

from tmpatch.errors import NotApplicable
from tmpatch.graph import trace
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.node import Node, identity, onnx_name
from tmpatch.rewrite.patterns.matching import IDENTITIES, Match, MatchedNode, matches
from tmpatch.rewrite.patterns.pattern import Pattern
from tmpatch.rewrite.patterns.terms import Operation
from tmpatch.rewrite.schema import find_schema

_READ_ONLY_SIZES = ("Shape", "Size")


@dataclass(frozen=True)
class Fusion:
    pattern: Pattern
    match: Match
    sources: Mapping[Hashable, Node]
    """The model's nodes in the match, the last one first."""


class Fuser:
    """Knows the producers of one function's tensors: the model's node, and those that patterns put in its place."""

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._by_root: dict[str, list[tuple[Pattern, Operation]]] = {}
        for each in patterns:
            for root in each.term.roots():
                self._by_root.setdefault(root.op, []).append((each, root))
        self.ops = {operation.op for each in patterns for operation in each.term.operations()}
        """Only these are worth remembering."""
        self.ops.update(IDENTITIES if patterns else ())
        self._producers: dict[Tensor, list[MatchedNode]] = {}
        self._running: list[tuple[Fusion, int]] = []

    def is_matchable(self, node: Node) -> bool:
        """The model's nodes are, and those that a pattern builds itself. A rule's are its own affair."""
        is_a_patterns = bool(self._running) and self._running[-1][1] == trace.frame().depth
        is_of_tensors = all(x is None or isinstance(x, Tensor) for x in node.inputs)
        return node.op in self.ops and (node.source is not None or is_a_patterns) and is_of_tensors

    def remember(self, node: Node, results: Sequence[Any]) -> None:
        known = matchable(node, results)
        for x in results:
            # In a body that is rewritten, an op that changes nothing gives its very operand.
            if isinstance(x, Tensor) and not any(x is operand for operand in node.inputs):
                self._producers.setdefault(x, []).append(known)

    def remember_fusion(self, node: Node, fusion: Fusion, built: Tensor, result: Tensor) -> None:
        """What the pattern has `built` gives the node's `result` too, and is tried first."""
        values = [] if node.source is None else list(node.source.results)
        self._producers[result] = [
            replace(each, sources=fusion.sources, values=values) for each in self._producers.get(built, ())
        ]

    def candidates(self, node: Node, results: Sequence[Any]) -> Iterator[Fusion]:
        """The matches that end in this node, and that would compute nothing twice."""
        if node.op not in self._by_root or len(results) != 1:
            return
        last, running = matchable(node, results), [fusion for fusion, _ in self._running]
        for pattern, root in self._by_root[node.op]:
            if any(pattern is fusion.pattern for fusion in running):
                continue
            for match in matches(root, last, Match(), lambda x: self._producers.get(x, ())):
                sources = dict(running[-1].sources) if running else {}
                for each in match.nodes:
                    sources.update(each.sources)
                inner = [each for each in match.nodes[1:] if each.op not in pattern.shared]
                if all(_is_used_only_by(sources, value) for each in inner for value in each.values):
                    yield Fusion(pattern, match, sources)

    @contextmanager
    def running(self, fusion: Fusion) -> Iterator[None]:
        self._running.append((fusion, trace.frame().depth))
        try:
            yield
        finally:
            self._running.pop()


def apply_pattern(fusion: Fusion) -> Any:
    """Call its function: variables by position, and the nodes' attributes by keyword."""
    match, inputs, keywords = fusion.match, list[Any](), {}
    attributes = {name: value for node in reversed(match.nodes) for name, value in node.attributes.items()}
    for name, parameter in inspect.signature(fusion.pattern.function).parameters.items():
        default = None if parameter.default is parameter.empty else parameter.default
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = match if name == "matched" else attributes.get(name, default)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            inputs += match.variables.get(name, ())
        elif parameter.kind is parameter.VAR_KEYWORD:
            keywords = attributes | keywords
        else:
            inputs.append(match.variables.get(name))
    return fusion.pattern.function(*inputs, **keywords)


def in_place_of(built: Tensor, original: Tensor, block: trace.Block) -> Tensor:
    """A constant of a higher rank, say, would have broadcast the model's result to another shape."""
    fits = built.rank == original.rank and all(
        new == old or (block.owns(new) and not isinstance(old, int))
        for new, old in zip(built.shape, original.shape)
    )
    if not fits or not (built.dtype is original.dtype or (built.dtype.is_float and original.dtype.is_float)):
        raise NotApplicable(f"it gives {built}, but the model's result is {original}")
    return built.to(original.dtype).relabel(original.shape, original.dtype)


def matchable(node: Node, results: Sequence[Any]) -> MatchedNode:
    schema = find_schema(node.domain, node.op, node.opset)
    attributes = (schema.defaults if schema else {}) | node.attributes
    sources, values = (
        ({}, []) if node.source is None else ({identity(node.source): node}, list(node.source.results))
    )
    return MatchedNode(
        node.op, node.domain, node.opset, node.inputs, attributes, results, node, sources, values
    )


def _is_used_only_by(nodes: Mapping[Hashable, Node], value: ir.Value) -> bool:
    users = (use.owner.operation for use in value.uses)
    return all(identity(user) in nodes or onnx_name(user) in _READ_ONLY_SIZES for user in users)
