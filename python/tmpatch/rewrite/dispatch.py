"""Offers one node to its rules."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch_mlir import ir

from tmpatch.errors import NotApplicable, Unsupported
from tmpatch.graph import trace
from tmpatch.graph.builder import aten, tape
from tmpatch.graph.builder.call import Call, map_tensors
from tmpatch.graph.builder.either import Either, in_both_cases, in_case
from tmpatch.graph.builder.tensor import Composite, Tensor
from tmpatch.graph.declared import Declared, parse_type
from tmpatch.graph.dim import Dim
from tmpatch.graph.dtype import STRING, DType
from tmpatch.graph.node import CHECKED, KEPT, OP_PREFIX, OPSET, Node, node_info
from tmpatch.report import Lapse
from tmpatch.rewrite import protos
from tmpatch.rewrite.binding import bind_predicate, bind_rule
from tmpatch.rewrite.choices import STAYS, Choice, Identity
from tmpatch.rewrite.decision import Fate, Traced, checked_mark, decide, is_dynamic, require_keepable
from tmpatch.rewrite.guards import require_sizes
from tmpatch.rewrite.leniency import forgive
from tmpatch.rewrite.operators import spelt_attributes, tensor_of, true_type, true_value
from tmpatch.rewrite.opset import Opset
from tmpatch.rewrite.patterns.fusing import Fuser, Fusion, apply_pattern, in_place_of
from tmpatch.rewrite.patterns.pattern import Pattern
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
    fusion: Fusion | None = None
    """The pattern that has built the results, if one has."""
    built: Tensor | None = None
    """What that pattern returned."""


def rules_behind(error: BaseException) -> list[Rule | Pattern]:
    """The rules that an error has passed through, innermost first."""
    rules: list[Rule | Pattern] = vars(error).setdefault("tmpatch_rules", [])
    return rules


class Dispatcher:
    """Serves one function, as the engine of its frames. `remarks` collects what rules say of the node in hand."""

    def __init__(self, table: RuleTable, opsets: dict[str, int], may_raise_opset: bool) -> None:
        self.table, self.opsets = table, opsets
        self.opset = Opset(opsets.get("", pinned_opset("")), may_raise_opset)
        self.expanded: set[Identity] = set()
        self.fuser = Fuser(table.patterns)
        self.definitions: dict[str, trace.Op] = {}
        self.built_natives: dict[trace.Op, Node] = {}
        """The native ops that rules and patterns have built."""
        self.remarks: list[tuple[Rule | Pattern, str]] = []
        self.assumptions: list[str] = []
        self.warnings: dict[tuple[str, str], Lapse] = {}
        self._in_hand: Node | None = None

    def evaluate(self, node: Node, location: Any = None, expand: bool = False) -> Outcome:
        outer = self._in_hand
        self._in_hand = outer if node.source is None else node
        try:
            node.attributes.pop(LEGACY_HINT, None)
            choice = "expand" if expand else self.table.choices.for_node(node)
            outcome = self._evaluate(node, choice, location)
            may_fuse = outcome.results is not None and not expand and self._may_fuse(node)
            return self._fused(node, outcome) if may_fuse else outcome
        finally:
            self._in_hand = outer

    def remember(self, node: Node, outcome: Outcome, results: list[Any]) -> None:
        """Let patterns match the node, now that later ones take these `results`."""
        if outcome.fusion and outcome.built is not None:
            self.fuser.remember_fusion(node, outcome.fusion, outcome.built, results[0])
        if self._may_fuse(node):
            self.fuser.remember(node, results)

    def warn(self, message: str, node: Node | None = None) -> None:
        """Of the model's node whose rule is running, unless told. A node may be traced many times."""
        node = node or self._in_hand
        assert node is not None and node.source is not None
        info = node_info(node.source, node)
        self.warnings[info.location, message] = Lapse(info, message)

    def _evaluate(self, node: Node, choice: Choice | None, location: Any) -> Outcome:
        if choice == "expand":
            self.expanded.add(("", node.domain, node.op))
        undecided = next((x for x in node.inputs if isinstance(x, Either)), None)
        if undecided is not None and choice not in STAYS:
            return self._in_both_cases(node, undecided, location)
        try:
            outcome = self._offer(node, choice, location)
        except Unsupported as error:
            if choice not in STAYS:
                raise
            outcome = _kept_as_declared(node, location, error)
        return outcome if outcome.fate is Fate.REWRITTEN else _off_the_tape(node, outcome, self._in_hand)

    def call(self, node: Node, location: Any = None, expand: bool = False) -> tuple[list[Any], Outcome]:
        """Build a node inside the running rule's trace: as itself if it stays, else by its rule."""
        outcome = self.evaluate(node, location, expand)
        if outcome.block is None or outcome.results is None:
            raise Unsupported(f"no rule gives the result types of its {node.op}")
        if outcome.fate is Fate.REWRITTEN:
            trace.current_block().ops += outcome.block.ops
            results = [_within_bounds(x, outcome.block) for x in outcome.results]
        else:
            results = self.as_itself(node, outcome, location)
        self.remember(node, outcome, results)
        return results, outcome

    def build_again(self, node: Node, inputs: Sequence[Any], expand: bool) -> list[Any]:
        """For a pass. The node's guards are in the function already."""
        outputs = [Declared() if each else each for each in node.outputs]
        again = replace(node, inputs=list(inputs), outputs=outputs, source=None, is_in_place=False)
        with trace.scope() as block:
            results = [x.held() for x in self.call(again, expand=expand)[0] if x is not None]
        trace.current_block().ops += [op for op in block.ops if op.condition is None]
        return results

    def as_itself(self, node: Node, outcome: Outcome, location: Any) -> list[Any]:
        assert outcome.block is not None and outcome.results is not None
        is_guarded = outcome.fate is Fate.STOCK and any(op.condition is not None for op in outcome.block.ops)
        if is_guarded:
            trace.current_block().ops += outcome.block.ops  # of which only the checks are used
        marks = {}
        if outcome.fate is Fate.KEPT:
            marks[KEPT] = "unit"
            if node.source is None and self.opsets.get(node.domain) != node.opset:
                marks[OPSET] = f"{node.opset} : si64"
        elif is_guarded or is_dynamic((*node.inputs, *outcome.results)):
            marks[CHECKED] = checked_mark(self.table.target)
        with trace.scope(location) as block:
            results = _record_node(node, marks, outcome.results, outcome.block)
            operator = next(op for op in reversed(block.ops) if op.name == "torch.operator")
            if outcome.fate is Fate.KEPT and node.source is None:
                self.built_natives[operator] = node
            if outcome.fate is Fate.STOCK:
                inputs = map_tensors(Tensor.held, node.inputs)
                operator.call = node_call(
                    node.op, inputs, results, outcome.block.origin, functools.partial(self.build_again, node)
                )
        trace.current_block().ops += block.ops
        return results

    def _may_fuse(self, node: Node) -> bool:
        """A gradient is taken of each node's own formula."""
        is_matchable = self.fuser.is_matchable(node) and not tape.with_history(node.inputs)
        return is_matchable and self.table.choices.for_node(node) != "keep"

    def _fused(self, node: Node, plain: Outcome) -> Outcome:
        """The outcome of the first pattern that takes the node, or else the `plain` one."""
        assert plain.block is not None and plain.results is not None
        for fusion in self.fuser.candidates(node, plain.results):
            places = [each.source.location for each in fusion.sources.values() if each.source]
            assumed = len(self.assumptions)
            try:
                with trace.rule_frame(ir.Location.fused(places)), self.fuser.running(fusion):
                    block = trace.current_block()
                    block.origin = plain.block.origin
                    built = apply_pattern(fusion)
                    if not isinstance(built, Tensor):
                        raise RuleFault(f"it gave {type(built).__name__}, and no tensor")
                    result = in_place_of(built, plain.results[0], block)
            except (NotApplicable, Unsupported) as decline:
                del self.assumptions[assumed:]
                self.remarks += [(fusion.pattern, str(decline))] if decline.args else []
                continue
            except Exception as error:
                rules_behind(error).append(fusion.pattern)
                raise
            block.ops[:0], block.started = plain.block.ops, plain.block.started  # for the node's own checks
            return Outcome(Fate.REWRITTEN, plain.rule, block, [result], fusion=fusion, built=built)
        return plain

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
                trace.current_block(),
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
                        self.remarks.append((rule, str(decline)))
            if node.domain or schema is None or choice or tape.is_differentiated(*node.inputs):
                why = "".join(f"; {rule.name}: {said}" for rule, said in self.remarks if rule in rules)
                cause = (
                    "it cannot be left to stock"
                    if schema and not node.domain
                    else "stock does not know this op"
                )
                raise Unsupported(f"{cause}, and every rule for it declined{why}")
            return Outcome()
        except Exception as error:
            rules_behind(error).append(rule)
            raise

    def _spelt(self, rule: Rule, schema: Schema | None, node: Node) -> Any:
        """What the target's spelling of the op builds, or else NotImplemented."""

        def by_rule(*inputs: Any) -> Any:
            return self._apply(rule, schema, replace(node, inputs=list(inputs)))

        name = ".".join(filter(None, ("onnx", node.domain, node.op)))
        spellings = trace.frame().vocabulary.spellings.get(name, ())
        for spelling in () if spellings and tape.is_differentiated(*node.inputs) else spellings:
            defaults = schema.defaults if schema else {}
            inputs, keywords = bind_predicate(spelling.build, node, defaults, rule=by_rule)
            with contextlib.suppress(NotApplicable):
                return spelling.build(*inputs, **keywords)
        return NotImplemented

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
            block = trace.current_block()
            block.operands = [x.held() for x in node.inputs if isinstance(x, Tensor) and not x.is_static]
            if node.source is not None:
                block.origin = trace.Origin(node.op, node.inputs, node=node)
            spelt = self._spelt(rule, schema, node)
            is_spelt = spelt is not NotImplemented
            results = _checked_results(
                spelt if is_spelt else self._apply(rule, schema, node), node, schema, bound
            )
            if node.source is not None:
                block.origin.results = results
            require_sizes(node.inputs, results)
            traced = Traced(node, rule, schema, results, frame, is_spelt)
            decision = decide(traced, choice, self.table, self.opset)
        if decision.fate is Fate.REWRITTEN:
            trace.frame().note_respelt(frame.respelt_op, frame.respelt_at)
        return Outcome(decision.fate, rule, block, results, decision.reason)


def node_call(
    op: str,
    inputs: Sequence[Any],
    results: Sequence[Any],
    origin: trace.Origin,
    build: Callable[..., list[Any]],
) -> Call:
    """How passes see a node that is left to stock."""
    return Call(OP_PREFIX + op, inputs, [x for x in results if x is not None], origin, build)


def assume(statement: str) -> None:
    """Report that the node's results are right only if this holds, which nothing will check."""
    trace.frame().engine.assumptions.append(statement)


def _off_the_tape(node: Node, outcome: Outcome, in_hand: Node | None) -> Outcome:
    """The trace of a node that stays is dropped, so no gradient can follow that."""
    sources = tape.with_history([*node.inputs, *(outcome.results or ())])
    if not sources or outcome.results is None or outcome.block is None:
        return outcome
    results = map_tensors(tape.detached, outcome.results)
    if outcome.fate is Fate.KEPT:
        with trace.resume(outcome.block):
            outcome.block.origin.node = in_hand
            results = tape.blocked(results, sources, f"its {node.op} is kept for the back end")
    return replace(outcome, results=results)


def _kept_as_declared(node: Node, location: Any, obstacle: Unsupported) -> Outcome:
    """A node that no rule can type is kept with the types that the model declares."""
    require_keepable(node, [])
    if not all(declared.is_complete or not declared for declared in node.outputs):
        if node.source is None:
            raise RuleFault(f"its {node.op} has no rule to give the type of its result, so pass `like`")
        cause = str(obstacle).partition(";")[0]
        raise Unsupported(
            f"it cannot be kept unless the model declares the element type and rank of its results: {cause}"
        )
    with trace.scope(location) as block:
        results = [tensor_of(trace.Value(each.text), each) if each else None for each in node.outputs]
    return Outcome(Fate.KEPT, None, block, results)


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
        return (
            tensor_of(value, parse_type(value.type), y.shape).with_history(y.history)
            if x.dtype.is_narrow
            else y
        )

    return [x if x is None else held(value, x) for value, x in zip(values, results)]


def _default_opset(op: str, domain: str, dispatcher: Dispatcher) -> int:
    """An op that came after the pinned opset is taken in its first version."""
    if domain not in newest_opsets():
        return dispatcher.opsets.get(domain, 1)
    versions = range(pinned_opset(domain), newest_opsets()[domain] + 1)
    return next((version for version in versions if find_schema(domain, op, version)), versions[0])


def onnx(
    op: str,
    *inputs: Any,
    outputs: int = 1,
    opset: int | None = None,
    domain: str = "",
    like: Tensor | None = None,
    **attributes: Any,
) -> Any:
    """Build another ONNX op, as of opset 29 unless told. Returns a list if there are several outputs.

    It goes through the rules in turn, so it is always right, and stays an ONNX op where stock is right on it.
    Attributes that are None are left out. A native op that has no rule gives results `like` this tensor.
    """
    dispatcher: Dispatcher = trace.frame().engine
    version = opset or _default_opset(op, domain, dispatcher)
    given = {name: list(v) if isinstance(v, tuple) else v for name, v in attributes.items() if v is not None}
    operands = list(inputs)
    while operands and operands[-1] is None:
        operands.pop()
    declared = Declared() if like is None else parse_type(true_type(like.shape, like.dtype))
    results, outcome = dispatcher.call(Node(op, domain, version, operands, given, [declared] * outputs))
    if like is not None and outcome.rule is None:
        results = [x.relabel(like.shape, x.dtype) for x in results]
    return results[0] if outputs == 1 else results
