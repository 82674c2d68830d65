"""Offers one node to its rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from tmpatch.errors import NotApplicable, Unsupported
from tmpatch.graph import trace
from tmpatch.graph.builder import aten
from tmpatch.graph.builder.either import Either, in_both_cases, in_case
from tmpatch.graph.builder.tensor import Composite, Tensor
from tmpatch.graph.declared import Declared, parse_type
from tmpatch.graph.dim import Dim
from tmpatch.graph.dtype import STRING, DType
from tmpatch.graph.node import CHECKED, KEPT, Node, node_info
from tmpatch.graph.spelling import spellable
from tmpatch.report import Lapse
from tmpatch.rewrite import protos
from tmpatch.rewrite.binding import bind_rule
from tmpatch.rewrite.choices import Choice, Identity
from tmpatch.rewrite.decision import Fate, Traced, checked_mark, decide, is_dynamic, require_keepable
from tmpatch.rewrite.guards import require_sizes
from tmpatch.rewrite.leniency import forgive
from tmpatch.rewrite.operators import spelt_attributes, tensor_of, true_type, true_value
from tmpatch.rewrite.opset import Opset
from tmpatch.rewrite.rule import Rule
from tmpatch.rewrite.schema import LEGACY_HINT, Schema, find_schema, newest_opsets, pinned_opset
from tmpatch.rewrite.table import RuleTable

MAX_RULE_DEPTH = 48


class RuleFault(Exception):
    """A rule broke its contract."""


@dataclass(slots=True)
class Outcome:
    """`rule` is None if no rule took the node. Unless the node is rewritten, the results only give its types."""

    fate: Fate = Fate.UNTOUCHED
    rule: Rule | None = None
    block: trace.Block | None = None
    results: list[Any] | None = None
    reason: str = ""


def rules_behind(error: BaseException) -> list[Rule]:
    """The rules that an error has passed through, innermost first."""
    rules: list[Rule] = vars(error).setdefault("tmpatch_rules", [])
    return rules


class Dispatcher:
    """Serves one function, as the engine of its frames. `remarks` collects what rules say of the node in hand."""

    def __init__(self, table: RuleTable, opsets: dict[str, int], may_raise_opset: bool) -> None:
        self.table, self.opsets = table, opsets
        self.opset = Opset(opsets.get("", pinned_opset("")), may_raise_opset)
        self.expanded: set[Identity] = set()
        self.remarks: list[tuple[Rule, str, bool]] = []
        self.assumptions: list[str] = []
        self.warnings: dict[tuple[str, str], Lapse] = {}
        self._in_hand: Node | None = None

    def evaluate(self, node: Node, location: Any = None) -> Outcome:
        outer = self._in_hand
        self._in_hand = outer if node.source is None else node
        try:
            return self._evaluate(node, location)
        finally:
            self._in_hand = outer

    def warn(self, message: str, node: Node | None = None) -> None:
        """Of the model's node whose rule is running, unless told. A node may be traced many times."""
        node = node or self._in_hand
        assert node is not None and node.source is not None
        info = node_info(node.source, node)
        self.warnings[info.location, message] = Lapse(info, message)

    def _evaluate(self, node: Node, location: Any) -> Outcome:
        node.attributes.pop(LEGACY_HINT, None)
        choice = self.table.choices.for_node(node)
        if choice == "expand":
            self.expanded.add(("", node.domain, node.op))
        undecided = next((x for x in node.inputs if isinstance(x, Either)), None)
        if undecided is not None and choice != "keep":
            return self._in_both_cases(node, undecided, location)
        try:
            return self._offer(node, choice, location)
        except Unsupported as error:
            if choice != "keep":
                raise
            return _kept_as_declared(node, location, error)

    def call(self, node: Node, location: Any = None) -> tuple[list[Any], Outcome]:
        """Build a node inside the running rule's trace: as itself if it stays, else by its rule."""
        outcome = self.evaluate(node, location)
        if outcome.block is None or outcome.results is None:
            raise Unsupported(f"no rule gives the result types of its {node.op}")
        is_guarded = False
        if outcome.fate is Fate.REWRITTEN:
            trace.current().ops += outcome.block.ops
            return [_within_bounds(x, outcome.block) for x in outcome.results], outcome
        if outcome.fate is Fate.STOCK and any(op.condition is not None for op in outcome.block.ops):
            trace.current().ops += outcome.block.ops  # of which only the checks are used
            is_guarded = True
        marks = {}
        if outcome.fate is Fate.KEPT:
            marks[KEPT] = "unit"
        elif is_guarded or is_dynamic((*node.inputs, *outcome.results)):
            marks[CHECKED] = checked_mark(self.table.target)
        with trace.scope(location) as block:
            results = _record_node(node, marks, outcome.results, outcome.block)
        trace.current().ops += block.ops
        return results, outcome

    def _in_both_cases(self, node: Node, x: Either, location: Any) -> Outcome:
        """The rank of an operand depends on the run, so the node is built once for each case."""
        rules = self.table.for_node(node)[0]
        for value in node.attributes.values():
            if hasattr(value, "is_changed"):
                value.is_changed = True

        def build(case: bool) -> list[Any]:
            inputs = [in_case(each, x.split, case) for each in node.inputs]
            return self.call(replace(node, inputs=inputs, is_in_place=False), location)[0]

        with trace.rule_frame(location):
            results = in_both_cases(x.split, x.flag, lambda: build(True), lambda: build(False))
            return Outcome(
                Fate.REWRITTEN,
                rules[-1],
                trace.current(),
                results,
                "the rank of an operand depends on the run",
            )

    def _offer(self, node: Node, choice: Choice | None, location: Any) -> Outcome:
        rules, schema = self.table.for_node(node)
        rule = rules[0]
        try:
            if any(getattr(x, "dtype", None) is STRING for x in (*node.inputs, *node.outputs)):
                raise Unsupported("MLIR tensors cannot hold strings; do that step outside the model")
            if node.source is not None:
                forgive(node, rule, schema)
            bound = schema.check(node) if schema else {}
            if trace.frame().depth > MAX_RULE_DEPTH:
                raise RuleFault(
                    f"rules or graphs nest more than {MAX_RULE_DEPTH} deep; does a rule emit its own op?"
                )
            for rule in rules:
                try:
                    return self._run(rule, node, schema, bound, choice, location)
                except NotApplicable as decline:
                    if decline.args:
                        self.remarks.append((rule, str(decline), False))
            if node.domain or schema is None or choice:
                why = "".join(f"; {rule.name}: {said}" for rule, said, _ in self.remarks if rule in rules)
                cause = "it cannot be left to stock" if choice else "stock does not know this op"
                raise Unsupported(f"{cause}, and every rule for it declined{why}")
            return Outcome()
        except Exception as error:
            rules_behind(error).append(rule)
            raise

    def _apply(self, rule: Rule, schema: Schema | None, node: Node) -> Any:
        if rule.function is protos.expand_function_body and schema:
            return rule.function(node, schema, lambda inner: self.call(inner)[0])
        inputs, attributes = bind_rule(rule.function, rule.name, node, schema.defaults if schema else None)
        return rule.function(*inputs, **attributes)

    def _run(
        self,
        rule: Rule,
        node: Node,
        schema: Schema | None,
        bound: dict[str, DType],
        choice: Choice | None,
        location: Any,
    ) -> Outcome:
        with trace.rule_frame(location) as frame:
            block = trace.current()
            block.sizes = _dynamic_axes(node.inputs)
            returned = apply_rule(node, functools.partial(self._apply, rule, schema))
            results = _checked_results(returned, node, schema, bound)
            require_sizes(node.inputs, results)
            decision = decide(Traced(node, rule, schema, results, frame), choice, self.table, self.opset)
        if decision.fate is Fate.REWRITTEN:
            trace.frame().note_respelt(frame.respelt_op, frame.respelt_at)
            if frame.stock_is_right and decision.reason and not choice:
                self.remarks.append((rule, f"it cannot be left to stock: {decision.reason}", True))
        return Outcome(decision.fate, rule, block, results, decision.reason)


@spellable
def apply_rule(node: Node, rule: Callable[[Node], Any]) -> Any:
    """A target may give the rule other operands, or change what it built."""
    return rule(node)


def assume(statement: str) -> None:
    """Report that the node's results are right only if this holds, which nothing will check."""
    trace.frame().engine.assumptions.append(statement)


def _kept_as_declared(node: Node, location: Any, obstacle: Unsupported) -> Outcome:
    """A node that no rule can type is kept with the types that the model declares."""
    require_keepable(node, [])
    if not all(declared.is_complete or not declared for declared in node.outputs):
        cause = str(obstacle).partition(";")[0]
        raise Unsupported(
            f"it cannot be kept unless the model declares the element type and rank of its results: {cause}"
        )
    with trace.scope(location) as block:
        results = [tensor_of(trace.Value(each.text), each) if each else None for each in node.outputs]
    return Outcome(Fate.KEPT, None, block, results)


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


def _within_bounds(x: Any, inside: trace.Block) -> Any:
    """`x`, without the formulas that have grown too large."""
    if not isinstance(x, Tensor) or x.is_constant:
        return x
    sizes = x.shape if x.known is None else x.known.flat
    is_overgrown = any(isinstance(size, Dim) and size.is_overgrown for size in sizes)
    return held_by(x.value, x, inside, False) if is_overgrown else x


def held_by(value: trace.Value, x: Tensor, inside: trace.Block, is_literal: bool) -> Tensor:
    """`x`, now that `value` holds it outside the block that built it."""
    shape = aten.fresh_shape(value, [None if inside.owns(size) else size for size in x.shape])
    return x.rebind(value, shape, inside, is_literal)


def _record_node(node: Node, marks: dict[str, str], results: list[Any], traced: trace.Block) -> list[Any]:
    types = [aten.NONE if x is None else true_type(x.shape, x.dtype) for x in results]
    operands = [true_value(x) if isinstance(x, Tensor) else aten.operand(x) for x in node.inputs]
    values = trace.record("torch.operator", operands, types, spelt_attributes(node) | marks)

    def held(value: trace.Value, x: Tensor) -> Tensor:
        y = held_by(value, x, traced, not node.inputs)
        return tensor_of(value, parse_type(value.type), y.shape) if x.dtype.is_narrow else y

    return [x if x is None else held(value, x) for value, x in zip(values, results)]


def _default_opset(op: str, domain: str, dispatcher: Dispatcher) -> int:
    """An op that came after the pinned opset is taken in its first version."""
    if domain not in newest_opsets():
        return dispatcher.opsets.get(domain, 1)
    versions = range(pinned_opset(domain), newest_opsets()[domain] + 1)
    return next((version for version in versions if find_schema(domain, op, version)), versions[0])


def onnx(
    op: str, *inputs: Any, outputs: int = 1, opset: int | None = None, domain: str = "", **attributes: Any
) -> Any:
    """Build another ONNX op, as of opset 29 unless told. Returns a list if there are several outputs.

    It goes through the rules in turn, so it is always right, and stays an ONNX op where stock is right on it.
    Attributes that are None are left out.
    """
    dispatcher: Dispatcher = trace.frame().engine
    version = opset or _default_opset(op, domain, dispatcher)
    given = {name: list(v) if isinstance(v, tuple) else v for name, v in attributes.items() if v is not None}
    operands = list(inputs)
    while operands and operands[-1] is None:
        operands.pop()
    results = dispatcher.call(Node(op, domain, version, operands, given, [Declared()] * outputs))[0]
    return results[0] if outputs == 1 else results
