"""Decides whether a node stays or is rewritten: from the node, its trace, the target and the user's choices."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch_mlir import ir

from tmpatch.errors import Unsupported
from tmpatch.graph import trace
from tmpatch.graph.builder.aten import string_attribute
from tmpatch.graph.builder.tape import with_history
from tmpatch.graph.builder.tensor import Composite, Tensor
from tmpatch.graph.node import CHECKED, Node, is_call, is_returned
from tmpatch.rewrite.binding import bind_predicate
from tmpatch.rewrite.choices import STAYS, Choice
from tmpatch.rewrite.opset import Opset
from tmpatch.rewrite.registry import is_built_in
from tmpatch.rewrite.rule import Rule
from tmpatch.rewrite.schema import Schema
from tmpatch.rewrite.table import RuleTable
from tmpatch.targets.target import Predicate, Target, Trust

_GENERAL_REASON = ""
"""Stands for what the target says of the rule's nodes as a whole."""


class Fate(enum.Enum):
    REWRITTEN = enum.auto()
    STOCK = enum.auto()
    """Stays, and stock converts it right."""
    KEPT = enum.auto()
    """Stays, for the user's own back end."""
    UNTOUCHED = enum.auto()
    """Stays though nothing vouches for it: every rule declined, or its rule's pass is not running."""


@dataclass(slots=True)
class Traced:
    """A rule's run on a node. `frame` is still the current one."""

    node: Node
    rule: Rule
    schema: Schema | None
    results: list[Any]
    frame: trace.Frame
    is_spelt: bool
    """Whether the target has built the node in a way of its own."""


@dataclass(slots=True)
class Decision:
    fate: Fate
    reason: str = ""
    """Why the node is rewritten, where that is not the target's general reason for its rule."""


def decide(traced: Traced, choice: Choice | None, table: RuleTable, opset: Opset) -> Decision:
    node, rule = traced.node, traced.rule
    if choice in STAYS:
        require_keepable(node, traced.results)
        return Decision(Fate.KEPT)
    # Only what is built here is on the tape. The tape starts once the variables' own pass runs.
    if with_history(traced.results) and (node.op != "Variable" or table.is_selected(rule)):
        return Decision(Fate.REWRITTEN, "a gradient passes through it")
    objection = "it was chosen to be expanded" if choice else _objection(traced, table.target)
    if objection is None:
        if opset.admit(node, rule, table.target.opset_floors.get(node.op, 1)):
            return Decision(Fate.STOCK)
        objection = _GENERAL_REASON
    if node.is_in_place and not table.is_selected(rule):
        if choice:
            raise Unsupported(f"it is chosen to be expanded, but its pass --{rule.flag} is not running")
        return Decision(Fate.UNTOUCHED)
    return Decision(Fate.REWRITTEN, objection)


def require_keepable(node: Node, results: list[Any]) -> None:
    if any(isinstance(x, Composite) for x in (*node.inputs, *results)):
        raise Unsupported(
            "it cannot be kept: it takes or gives a sequence, an optional or a tensor of unknown rank"
        )
    if not node.is_in_place and node.source is not None and len(node.source.regions) and not is_call(node):
        raise Unsupported("it cannot be kept: it has graphs, and is itself in a graph that is rewritten")


def checked_mark(target: Target) -> str:
    """The value of CHECKED, as MLIR text."""
    return string_attribute(target.name)


def is_dynamic(values: Iterable[Any]) -> bool:
    return any(isinstance(x, Tensor) and not x.is_static for x in values)


def _objection(traced: Traced, target: Target) -> str | None:
    """Why stock cannot have the node; None if it can."""
    node, schema = traced.node, traced.schema
    trust = target.trust(node.op, schema.version) if schema and not node.domain else None
    # A rule from elsewhere is there to be used, whatever our own targets think of stock.
    if trust is None or (not is_built_in(traced.rule) and is_built_in(trust.by)):
        return _GENERAL_REASON
    if traced.is_spelt or _returns_unsigned_constant(traced):
        return _GENERAL_REASON
    if was_checked(node, target):
        return None
    objection = _target_objection(traced, target, trust)
    return _GENERAL_REASON if objection is None and _is_beyond_stock(traced) else objection


def _target_objection(traced: Traced, target: Target, trust: Trust) -> str | None:
    def holds(predicate: Predicate) -> bool:
        assert traced.schema is not None
        inputs, keywords = bind_predicate(
            predicate, traced.node, traced.schema.defaults, results=traced.results
        )
        return bool(predicate(*inputs, **keywords))

    if not holds(trust.holds):
        return _GENERAL_REASON
    for fault in target.faults(traced.rule):
        if fault.applies is not None and holds(fault.applies):
            return fault.reason
    # Stock would build much the same ops as the rule, and whoever trusted it knew of no trouble with those.
    if traced.frame.respelt_at > trust.by.depth:
        return f"stock would build {traced.frame.respelt_op}, which {target.name} forbids or builds in another way"
    return None


def _is_beyond_stock(traced: Traced) -> bool:
    """What stock cannot be trusted with in any op."""
    node, results = traced.node, traced.results
    if any(
        isinstance(x, Composite) or (x is not None and x.dtype.is_narrow) for x in (*node.inputs, *results)
    ):
        return True
    if node.inputs and any(x is not None and 0 in x.shape for x in (node.inputs[0], *results)):
        return True
    # Stock takes a last input that is left out by an empty name for one that is there.
    if node.inputs and node.inputs[-1] is None:
        return True
    if any(getattr(graph, "is_changed", False) for graph in node.attributes.values()):
        return True
    # The verdict must not rest on a value that we have worked out, and stock may not.
    return any(x is not None and x.is_constant and not x.is_literal and x.was_inspected for x in node.inputs)


def was_checked(node: Node, target: Target) -> bool:
    mark = (node.mlir_attributes or {}).get(CHECKED)
    return isinstance(mark, ir.StringAttr) and bool(mark.value_bytes == target.name.encode())


def _returns_unsigned_constant(traced: Traced) -> bool:
    """See `unfoldable` in the builder."""
    source = traced.node.source
    return source is not None and any(
        isinstance(x, Tensor)
        and x.dtype.is_unsigned
        and x.is_constant
        and is_returned(source.results[position])
        for position, x in enumerate(traced.results)
    )
