"""Offers one node to its rules."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tmpatch.errors import InvalidModel, NotApplicable, TmpatchError, Unsupported
from tmpatch.ir import aten, trace
from tmpatch.ir.declared import Declared
from tmpatch.ir.dim import Dim
from tmpatch.ir.dtype import STRING, DType
from tmpatch.ir.node import CHECKED, Node
from tmpatch.ir.tensor import Composite, Tensor, inspected, type_text
from tmpatch.rewrite import protos
from tmpatch.rewrite.opset import Opset
from tmpatch.rewrite.rule import Rule, RuleSet, Verdict, verdict
from tmpatch.rewrite.schema import LEGACY_HINT, Schema, find_schema, newest_opsets

MAX_RULE_DEPTH = 48

running: ContextVar[Dispatcher] = ContextVar("tmpatch_dispatcher")


class RuleFault(Exception):
    """A rule broke its contract."""


@dataclass(slots=True)
class Outcome:
    """`rule` and `results` are None if no rule took the node. If it `stays`, the results only give its types."""

    rule: Rule | None = None
    block: trace.Block | None = None
    results: list[Any] | None = None
    stays: bool = True


@dataclass
class RuleTable:
    """The rules for each op. `flags` selects those that may rewrite; the others only give types."""

    rules: Sequence[Rule]
    flags: frozenset[str] | None
    _by_op: dict[tuple[str, str], list[Rule]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for rule in sorted(self.rules, key=lambda rule: not self.is_selected(rule)):
            self._by_op.setdefault((rule.domain, rule.op), []).append(rule)

    def is_selected(self, rule: Rule | None) -> bool:
        return self.flags is None or (rule is not None and rule.flag in self.flags)

    def for_op(self, domain: str, op: str) -> list[Rule]:
        return self._by_op.get((domain, op), [])

    def for_node(self, node: Node) -> tuple[list[Rule], Schema | None]:
        newest = newest_opsets().get(node.domain)
        if newest is not None and node.opset > newest:
            raise Unsupported(f"the newest opset that the installed onnx knows is {newest}")
        rules, schema = self.for_op(node.domain, node.op), find_schema(node.domain, node.op, node.opset)
        claimed = (version for rule in rules for version in rule.versions if version <= node.opset)
        version = schema.version if schema else max(claimed, default=None)
        matching = [rule for rule in rules if version in rule.versions]
        if matching:
            return matching, schema
        if schema and protos.has_function_body(schema):
            return [_function_body_rule(schema)], schema
        if schema:
            raise Unsupported(f"no rule is for version {version} of this op")
        if rules or (newest is not None and find_schema(node.domain, node.op, newest)):
            raise InvalidModel("the op does not exist yet at this opset")
        raise Unsupported("neither ONNX nor any loaded rule knows this op; add a rule with --load-rules")


def _function_body_rule(schema: Schema) -> Rule:
    rules = RuleSet("tmpatch", "Expand ONNX's function body", schema.proto.domain)
    reason = "no rule is for this op, so it is built from its definition in the standard"
    rules.rule(schema.proto.name, schema.version, name="function_body", reason=reason)(
        protos.expand_function_body
    )
    return rules.rules[0]


class Dispatcher:
    """Serves one function. After an error, `rule` is the one that was running."""

    def __init__(self, table: RuleTable, opsets: dict[str, int]) -> None:
        self.table, self.opsets = table, opsets
        self.opset = Opset(opsets.get("", newest_opsets()[""]), may_rise=table.flags is None)
        self.rule: Rule | None = None
        self.declines: list[tuple[Rule, str]] = []
        self._depth = 0

    def evaluate(self, node: Node, location: Any = None) -> Outcome:
        self.rule = None
        node.attributes.pop(LEGACY_HINT, None)
        rules, schema = self.table.for_node(node)
        self.rule = rules[0]
        if any(getattr(x, "dtype", None) is STRING for x in (*node.inputs, *node.outputs)):
            raise Unsupported("MLIR tensors cannot hold strings; do that step outside the model")
        bound = schema.check(node) if schema else {}
        if self._depth > MAX_RULE_DEPTH:
            raise RuleFault(
                f"rules or graphs nest more than {MAX_RULE_DEPTH} deep; does a rule emit its own op?"
            )
        self._depth += 1
        try:
            for rule in rules:
                try:
                    self.rule = rule
                    return self._run(rule, node, schema, bound, location)
                except NotApplicable as decline:
                    if decline.args:
                        self.declines.append((rule, str(decline)))
        finally:
            self._depth -= 1
        if node.domain or schema is None:
            reasons = "".join(f"; {rule.name}: {why}" for rule, why in self.declines if rule in rules)
            raise Unsupported(f"stock does not know this op, and every rule for it declined{reasons}")
        return Outcome()

    def call(self, node: Node, location: Any = None) -> tuple[list[Any], Outcome]:
        """Build a node inside the running rule's trace: as itself if stock is right on it, else by its rule."""
        caller = self.rule
        outcome = self.evaluate(node, location)
        if outcome.block is None or outcome.results is None:
            raise Unsupported(f"no rule gives the result types of its {node.op}")
        self.rule = caller
        if not outcome.stays:
            trace.current().ops += outcome.block.ops
            return outcome.results, outcome
        with trace.scope(location) as block:
            results = _record_node(node, outcome.results, outcome.block)
        trace.current().ops += block.ops
        return results, outcome

    def _run(
        self, rule: Rule, node: Node, schema: Schema | None, bound: dict[str, DType], location: Any
    ) -> Outcome:
        said, read = Verdict(), list[Tensor]()
        tokens = verdict.set(said), inspected.set(read)
        try:
            with trace.scope(location) as block:
                block.sizes = _dynamic_axes(node.inputs)
                if rule.function is protos.expand_function_body and schema:
                    returned = rule.function(node, schema, lambda inner: self.call(inner)[0])
                else:
                    inputs, attributes = rule.bind(node, schema.defaults if schema else None)
                    returned = rule.function(*inputs, **attributes)
                results = _checked_results(returned, node, schema, bound)
        finally:
            verdict.reset(tokens[0])
            inspected.reset(tokens[1])
        was_checked = said.stock_is_right is not None and CHECKED in (node.mlir_attributes or ())
        trusted = was_checked or (said.stock_is_right and _suits_stock(node, results, read))
        stays = bool(trusted and schema and not node.domain and self.opset.admit(node, rule))
        return Outcome(rule, block, results, stays)


def _dynamic_axes(inputs: Iterable[Any]) -> dict[Dim, tuple[trace.Value, int]]:
    sizes: dict[Dim, tuple[trace.Value, int]] = {}
    for x in inputs:
        if isinstance(x, Tensor) and not x.is_static and not x.dtype.is_narrow:
            for axis, size in enumerate(x.shape):
                if isinstance(size, Dim):
                    sizes.setdefault(size, (x.value, axis))
    return sizes


def _checked_results(returned: Any, node: Node, schema: Schema | None, bound: dict[str, DType]) -> list[Any]:
    """One result for each output. Floats that were computed in a wider type are rounded to the output's."""
    given = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(given) > (schema.proto.max_output if schema else len(given)):
        raise RuleFault(f"it gave {len(given)} results, more than the op has outputs")
    results: list[Any] = []
    for position, wanted in enumerate(node.outputs):
        result = given[position] if wanted and position < len(given) else None
        if wanted and not isinstance(result, Tensor | Composite):
            raise RuleFault(f"it gave {type(result).__name__} for output {position}, and no tensor")
        dtype = bound.get(schema.output_variable(position)) if schema else None
        if isinstance(result, Tensor) and dtype and dtype is not result.dtype:
            if not (dtype.is_float and result.dtype.is_float) and result.dtype is not dtype.storage:
                raise RuleFault(f"it gave {result.dtype} for output {position}, which must be {dtype}")
            result = result.to(dtype)
        results.append(result)
    return results


def _suits_stock(node: Node, results: list[Any], read: list[Tensor]) -> bool:
    """What stock cannot be trusted with in any op, whatever the rule says."""
    for x in (*node.inputs, *results):
        if isinstance(x, Composite) or (x is not None and x.dtype.is_narrow):
            return False
    if node.inputs and any(x is not None and 0 in x.shape for x in (node.inputs[0], *results)):
        return False
    if not all(getattr(value, "suits_stock", True) for value in node.attributes.values()):
        return False
    # The rule judged by values that we worked out, which stock may not.
    return not any(x.is_constant and not x.is_literal and x in node.inputs for x in read)


def is_dynamic(values: Iterable[Any]) -> bool:
    return any(isinstance(x, Tensor) and not x.is_static for x in values)


def held_by(value: trace.Value, x: Tensor, inside: trace.Block, is_literal: bool) -> Tensor:
    """`x`, now that `value` holds it outside the block that built it."""
    shape = aten.fresh_shape(value, [None if inside.owns(size) else size for size in x.shape])
    return x.rebind(value, shape, inside, is_literal)


def _record_node(node: Node, results: list[Any], traced: trace.Block) -> list[Any]:
    attributes = node.spelt_attributes()
    if is_dynamic((*node.inputs, *results)):
        attributes[CHECKED] = "unit"
    types = [aten.NONE if x is None else type_text(x.shape, x.dtype) for x in results]
    values = trace.record("torch.operator", [aten.operand(x) for x in node.inputs], types, attributes)
    return [
        x if x is None else held_by(value, x, traced, not node.inputs) for value, x in zip(values, results)
    ]


def onnx(
    op: str, *inputs: Any, outputs: int = 1, opset: int | None = None, domain: str = "", **attributes: Any
) -> Any:
    """Build another ONNX op, as of the newest opset unless told. Returns a list if there are several outputs.

    It goes through the rules in turn, so it is always right, and stays an ONNX op where stock is right on it.
    Attributes that are None are left out.
    """
    dispatcher = running.get(None)
    if dispatcher is None:
        raise TmpatchError("ONNX ops can be built only inside a rule, while tmpatch runs it")
    version = opset or newest_opsets().get(domain) or dispatcher.opsets.get(domain, 1)
    given = {name: list(v) if isinstance(v, tuple) else v for name, v in attributes.items() if v is not None}
    operands = list(inputs)
    while operands and operands[-1] is None:
        operands.pop()
    results = dispatcher.call(Node(op, domain, version, operands, given, [Declared()] * outputs))[0]
    return results[0] if outputs == 1 else results
