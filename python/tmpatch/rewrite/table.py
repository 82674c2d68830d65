"""Finds the rules for a node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.graph.node import Node, is_call
from tmpatch.rewrite import protos
from tmpatch.rewrite.choices import Choices
from tmpatch.rewrite.patterns.pattern import Pattern
from tmpatch.rewrite.rule import Rule, RuleSet, rule
from tmpatch.rewrite.schema import Schema, find_schema, newest_opsets
from tmpatch.targets.target import Target

MACHINE_LAYOUTS = ("com.microsoft.nchwc", "com.ms.internal.nhwc")
SAVE_EXTENDED = "use the original model, or save it at the extended level, ORT_ENABLE_EXTENDED"


@dataclass
class RuleTable:
    """The rules for each op, and whom they work for.

    `flags` selects those that may rewrite; the others only give types.
    """

    rules: Sequence[Rule]
    flags: frozenset[str] | None
    target: Target
    choices: Choices
    patterns: Sequence[Pattern] = ()
    """Those that run, in the order in which they are tried."""
    guards: bool = True
    _by_op: dict[tuple[str, str], list[Rule]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for each in sorted(self.rules, key=lambda each: not self.is_selected(each)):
            self._by_op.setdefault((each.domain, each.op), []).append(each)

    def is_selected(self, rule: Rule | Pattern | None) -> bool:
        return self.flags is None or (rule is not None and rule.flag in self.flags)

    def for_op(self, domain: str, op: str) -> list[Rule]:
        return self._by_op.get((domain, op), [])

    def domains_with(self, op: str) -> list[str]:
        return sorted(domain for domain, each in self._by_op if each == op)

    def for_node(self, node: Node) -> tuple[list[Rule], Schema | None]:
        if is_call(node):
            return [rule(node.op, node.opset, domain=node.domain, flag="tmpatch")(local_function)], None
        newest = newest_opsets().get(node.domain)
        if newest is not None and node.opset > newest:
            raise Unsupported(f"the newest opset that the installed onnx knows is {newest}")
        rules, schema = self.for_op(node.domain, node.op), find_schema(node.domain, node.op, node.opset)
        claimed = (version for each in rules for version in each.versions if version <= node.opset)
        version = schema.version if schema else max(claimed, default=None)
        matching = [each for each in rules if version in each.versions]
        if matching:
            return matching, schema
        if schema and protos.has_function_body(schema):
            return [_function_body_rule(schema)], schema
        if schema:
            raise Unsupported(f"no rule is for version {version} of this op")
        if rules or (newest is not None and find_schema(node.domain, node.op, newest)):
            raise InvalidModel("the op does not exist yet at this opset")
        if node.domain in MACHINE_LAYOUTS:
            raise Unsupported(
                f"onnxruntime's optimiser wrote this op for one machine's layout; {SAVE_EXTENDED}"
            )
        raise Unsupported(
            "neither ONNX nor any loaded rule knows this op; add a rule with --load-rules, "
            "or pass it on to your own back end with --keep"
        )


def local_function(*_inputs: Any, body: Callable[[], list[Any]], **_attributes: Any) -> list[Any]:
    """The importer has put the call's inputs and attributes into the body."""
    return body()


def _function_body_rule(schema: Schema) -> Rule:
    rules = RuleSet("tmpatch", "Expand ONNX's function body", schema.proto.domain)
    rules.rule(schema.proto.name, schema.version, name="function_body")(protos.expand_function_body)
    return rules.rules[0]
