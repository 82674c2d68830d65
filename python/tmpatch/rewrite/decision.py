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
from tmpatch.graph.builder.tensor import Composite, Tensor
from tmpatch.graph.node import CHECKED, Node, is_returned
from tmpatch.rewrite.binding import bind_predicate
from tmpatch.rewrite.choices import Choice
from tmpatch.rewrite.opset import Opset
from tmpatch.rewrite.rule import Rule
from tmpatch.rewrite.schema import Schema
from tmpatch.rewrite.table import RuleTable
from tmpatch.targets.target import DEFAULT_TARGET, Predicate, Target, Trust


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


@dataclass(slots=True)
class Decision:
    fate: Fate
    reason: str = ""
    """Why the node is rewritten, where that is not the target's general reason for its rule."""


def decide(traced: Traced, choice: Choice | None, table: RuleTable, opset: Opset) -> Decision:
    node, rule = traced.node, traced.rule
    if choice == "keep":
        require_keepable(node, traced.results)
        return Decision(Fate.KEPT)
    objection = "it was chosen to be expanded" if choice else _objection(traced, table.target)
    if objection is None:
        floor = max(rule.stock_since, table.target.opset_floors.get(node.op, 1))
        if opset.admit(node, rule, floor):
            return Decision(Fate.STOCK)
        objection = "" if rule.judged_by_target else "stock would not read it right at the function's opset"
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
    if not node.is_in_place and node.source is not None and len(node.source.regions):
        raise Unsupported("it cannot be kept: it has graphs, and is itself in a graph that is rewritten")


def checked_mark(target: Target) -> str:
    """The value of CHECKED, as MLIR text. It names the target, unless that is the default one."""
    return "unit" if target.name == DEFAULT_TARGET else string_attribute(target.name)


def is_dynamic(values: Iterable[Any]) -> bool:
    return any(isinstance(x, Tensor) and not x.is_static for x in values)


def _objection(traced: Traced, target: Target) -> str | None:
    """None if stock can have the node. Otherwise why not, or nothing for the target's general reason."""
    node, frame = traced.node, traced.frame
    if frame.stock_is_right and (node.domain or traced.schema is None):
        raise Unsupported(
            f"the rule {traced.rule.name} leaves it to stock, which converts only the standard's ops; "
            f"to pass it on to your own back end, use --keep {node.op}"
        )
    if node.domain or traced.schema is None:
        return ""
    by_target = traced.rule.judged_by_target
    trust = target.trust(node.op, traced.schema.version) if by_target else None
    if trust is None and frame.stock_is_right is None:
        return ""
    if not was_checked(node, target):
        objection = (
            _target_objection(traced, target, trust) if trust else None if frame.stock_is_right else ""
        )
        if objection is not None:
            return objection
        if weakness := _general_weakness(traced):
            return "" if by_target else weakness
    return "" if _returns_unsigned_constant(traced) else None


def _target_objection(traced: Traced, target: Target, trust: Trust) -> str | None:
    def holds(predicate: Predicate) -> bool:
        assert traced.schema is not None
        inputs, keywords = bind_predicate(predicate, traced.node, traced.schema.defaults, traced.results)
        return bool(predicate(*inputs, **keywords))

    if not holds(trust.holds):
        return ""
    for fault in target.faults(traced.rule):
        if fault.applies is not None and holds(fault.applies):
            return fault.reason
    # Stock would build much the same ops as the rule, and whoever trusted it knew of no trouble with those.
    if traced.frame.respelt_at > trust.depth:
        return f"stock would build {traced.frame.respelt_op}, which {target.name} forbids or builds in another way"
    return None


def _general_weakness(traced: Traced) -> str | None:
    """What stock cannot be trusted with in any op."""
    node, results = traced.node, traced.results
    for x in (*node.inputs, *results):
        if isinstance(x, Composite) or (x is not None and x.dtype.is_narrow):
            return "stock is not trusted with sequences, optionals and narrow types"
    if node.inputs and any(x is not None and 0 in x.shape for x in (node.inputs[0], *results)):
        return "stock is not trusted with empty tensors"
    if node.inputs and node.inputs[-1] is None:
        return "stock takes a last input that is left out by an empty name for one that is there"
    if any(getattr(value, "is_changed", False) for value in node.attributes.values()):
        return "one of its graphs is rewritten"
    if any(x is not None and x.is_constant and not x.is_literal and x.was_inspected for x in node.inputs):
        return "the verdict rests on a value that tmpatch worked out, which stock may not"
    return None


def was_checked(node: Node, target: Target) -> bool:
    mark = (node.mlir_attributes or {}).get(CHECKED)
    if isinstance(mark, ir.StringAttr):
        return bool(mark.value_bytes == target.name.encode())
    return mark is not None and target.name in (DEFAULT_TARGET, "linalg")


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
