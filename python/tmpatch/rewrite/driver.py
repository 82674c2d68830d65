"""Applies rules, patterns and passes to a module: one rewrite pattern on `torch.operator` visits each node.

The walk visits producers first, so each node's operands are typed by its turn. The ONNX ops that a rule builds go
through the rules while it runs, so one walk reaches the fixed point. The passes then see the whole function's graph.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from torch_mlir import ir, rewrite

from tmpatch.errors import Unsupported
from tmpatch.graph import trace
from tmpatch.graph.builder.call import Call
from tmpatch.graph.builder.either import Either, assume
from tmpatch.graph.builder.tape import is_differentiated
from tmpatch.graph.builder.tensor import Composite, Tensor, type_text
from tmpatch.graph.emit import Emitter
from tmpatch.graph.node import (
    CHECKED,
    KEPT,
    OPSET,
    OTHER_OPSETS,
    Node,
    describe_location,
    identity,
    info_at,
    is_call,
    model_nodes,
    node_info,
    onnx_name,
)
from tmpatch.report import Assumption, Blocker, NodeInfo, Remark, Report, Rewrite
from tmpatch.rewrite.choices import Identity
from tmpatch.rewrite.decision import Fate, checked_mark, is_dynamic, was_checked
from tmpatch.rewrite.dispatch import Dispatcher, Outcome, node_call, rules_behind
from tmpatch.rewrite.editor import Editor
from tmpatch.rewrite.guards import Guards
from tmpatch.rewrite.leftovers import refuse_leftovers
from tmpatch.rewrite.patterns.fusing import matchable
from tmpatch.rewrite.patterns.matching import MatchedNode
from tmpatch.rewrite.reading import FunctionReader, Unchecked, blocker_for, function_opsets, rewrites_of
from tmpatch.rewrite.spelling_check import require_known_ops
from tmpatch.rewrite.subgraph import Findings, Graph, graphs_of, is_blocked
from tmpatch.rewrite.table import RuleTable
from tmpatch.rewrite.verdict_cache import Verdict, VerdictCache


def rewrite_module(module: ir.Operation, table: RuleTable, freshly_imported: bool = False) -> Report:
    """In a module `freshly_imported` by us, every domain is kept, and every declared type is only a hint."""
    report, functions, choices = Report(), _functions(module), table.choices
    vocabulary = dataclasses.replace(table.target.vocabulary(), guards=table.guards)
    if functions:
        require_known_ops(table, module.context)
    has_choices = choices.are_given or choices.native
    nodes = (
        [each for f in functions for each in _identities(f, table, freshly_imported)] if has_choices else []
    )
    if choices.are_given:
        # An op to expand may also be one that a rule builds, which only the run shows.
        dataclasses.replace(choices, expand=frozenset()).require_matches(nodes)
        choices.require_matches([*nodes, *(("", rule.domain, rule.op) for rule in table.rules)])
    # A kept node must be read at the opset that it was written for.
    keeps = choices.may_keep(nodes)
    with module.context, ir.Location.unknown():
        emitter = Emitter(vocabulary)
        for function in functions:
            dispatcher = Dispatcher(table, function_opsets(function), table.flags is None and not keeps)
            with trace.entered(trace.Frame(dispatcher, vocabulary)):
                _FunctionDriver(function, dispatcher, emitter, report, freshly_imported).run()
            nodes += dispatcher.expanded
            report.warnings += dispatcher.warnings.values()
            refuse_leftovers(function, table.target, report)
    if not report.blockers:
        choices.require_matches(nodes)
    return report


def _identities(function: ir.Operation, table: RuleTable, domains_are_kept: bool) -> list[Identity]:
    """The name, domain and op of each node. One whose domain may have been dropped is there under every domain."""
    found: list[Identity] = []
    lost = [] if domains_are_kept else list({*function_opsets(function), *(r.domain for r in table.rules)})

    for op in model_nodes(function):
        if name := onnx_name(op):
            domain, _, op_type = name.rpartition(".")
            found += [
                (describe_location(op)[0], each, op_type) for each in [domain, *([] if domain else lost)]
            ]
    return found


def _functions(op: ir.Operation) -> list[ir.Operation]:
    if op.name == "func.func":
        return [op]
    inner = (
        child.operation for region in op.regions for block in region.blocks for child in block.operations
    )
    return [function for child in inner for function in _functions(child)]


class _FunctionDriver:
    def __init__(
        self,
        function: ir.Operation,
        dispatcher: Dispatcher,
        emitter: Emitter,
        report: Report,
        freshly_imported: bool,
    ) -> None:
        table = dispatcher.table
        self._function, self._table, self._emitter, self._report = function, table, emitter, report
        self._dispatcher = dispatcher
        self._reader = FunctionReader(function, self._dispatcher, freshly_imported)
        self._editor = Editor(function, self._reader, emitter, freshly_imported, table.flags is None)
        self._verdicts = VerdictCache(self._reader.facts, len(table.for_op("", "Constant")) == 1)
        self._guards = Guards(function, self._reader)
        self._freshly_imported = freshly_imported
        self._inside = function
        self._proved: list[ir.Operation] = []
        self._rewrites: dict[Hashable, Rewrite] = {}
        self._kept: dict[Hashable, NodeInfo] = {}
        self._failure: BaseException | None = None
        patterns = rewrite.RewritePatternSet()
        patterns.add("torch.operator", self._pattern)
        self._patterns = patterns.freeze()

    def run(self) -> None:
        try:
            rewrite.walk_and_apply_patterns(self._function, self._patterns)
        finally:
            del self._patterns  # it holds this object through C++, where the collector cannot see
        editor, dispatcher, report = self._editor, self._dispatcher, self._report
        if self._failure:
            raise self._failure
        dispatcher.assumptions.clear()
        relies_on_names = self._table.flags is None or bool(self._table.flags and editor.changed)
        editor.add_at_start(self._guards.at_start(relies_on_names))
        editor.find_outputs()
        editor.graph.model_nodes = self._model_nodes
        for each in () if report.blockers else self._table.target.passes:
            if not self._attempt(functools.partial(each, editor.graph), each.__name__):
                break
        report.blockers += [
            Blocker(self._info_at(at), "unsupported", why) for at, why in editor.graph.refusals
        ]
        report.assumptions += [
            Assumption(None, statement) for statement in dict.fromkeys(dispatcher.assumptions)
        ]
        if self._attempt(functools.partial(editor.emit, dispatcher.definitions)):
            report.rewrites += self._rewrites.values()
            report.kept += [node for op, node in self._kept.items() if op not in self._rewrites]
            report.kept += [
                info_at(op.location, node) for op, node in dispatcher.built_natives.items() if op.live
            ]
            self._mark()
            editor.erase_replaced()

    def _attempt(self, step: Callable[[], None], name: str | None = None) -> bool:
        """A step on the whole graph. If it raises, the node that it was at is blocked."""
        try:
            step()
        except Exception as error:
            self._report.blockers.append(blocker_for(self._info_at(self._editor.graph.location), error, name))
            return False
        return True

    def _info_at(self, location: ir.Location | None) -> NodeInfo:
        info = info_at(location, Node("node", "", self._dispatcher.opset.original, [], {}, ()))
        for op, name in self._typed_nodes():
            if describe_location(op)[1] == info.location:
                return node_info(op, self._completed(op, name))
        nodes = (each.node for each in self._rewrites.values())
        return next((node for node in nodes if node.location == info.location), info)

    def _typed_nodes(self) -> Iterator[tuple[ir.Operation, str]]:
        """The function's own nodes that are between tensors, if the whole pack runs."""
        for op in self._editor.visited() if self._table.flags is None else ():
            if op.parent == self._function and not len(op.regions) and identity(op) not in self._kept:
                facts = map(self._reader.fact, (*op.operands, *op.results))
                if all(x is None or isinstance(x, Tensor) for x in facts) and (name := onnx_name(op)):
                    yield op, name

    def _model_nodes(self) -> Iterator[tuple[ir.Operation, MatchedNode]]:
        for op, name in self._typed_nodes():
            yield op, matchable(self._completed(op, name), list(map(self._reader.fact, op.results)))

    def _mark(self) -> None:
        attributes, dispatcher, changed = self._function.attributes, self._dispatcher, self._editor.changed
        for op in self._proved if changed else ():
            op.attributes[CHECKED] = self._emitter.attribute(checked_mark(self._table.target))
        # Stock wants an opset even if no ONNX op is left.
        opset = dispatcher.opset.final()
        if opset != dispatcher.opset.original or (changed and OPSET not in attributes):
            attributes[OPSET] = self._emitter.attribute(f"{opset} : si64")
        built = {node.domain: node.opset for op, node in dispatcher.built_natives.items() if op.live}
        if built.keys() - {"", *dispatcher.opsets}:
            opsets = built | dispatcher.opsets
            attributes[OTHER_OPSETS] = ir.DictAttr.get(
                {domain: self._emitter.attribute(f"{n} : si64") for domain, n in opsets.items() if domain}
            )

    def _pattern(self, view: ir.OpView, _rewriter: rewrite.PatternRewriter) -> bool:
        """True tells the bindings that no op has changed yet. No exception may cross them."""
        try:
            op = view.operation
            is_due = not self._failure and (op.parent == self._inside or self._is_due(op))
            if is_due and (name := onnx_name(op)) is not None and not self._is_settled_by_cache(op, name):
                self._visit(op, name)
        except BaseException as error:
            self._failure = error
        return True

    def _is_settled_by_cache(self, op: ir.Operation, name: str) -> bool:
        reader, fuser = self._reader, self._dispatcher.fuser
        verdict = None if self._table.choices.are_given else self._verdicts.look_up(op)
        if verdict is None:
            return False
        result = reader.facts[op.result]
        if name in fuser.ops:
            node = self._completed(op, name)
            if any(fuser.candidates(node, [result])):
                return False
            fuser.remember(node, [result])
        if verdict.is_proved:
            self._proved.append(op)
        reader.values[op.result] = result.value
        self._editor.add_staying(op, self._call(op, name))
        return True

    def _completed(self, op: ir.Operation, name: str) -> Node:
        node = self._reader.node(op, name, self._reader.fact)
        self._reader.complete(node, ())
        return node

    def _call(self, op: ir.Operation, name: str) -> Call | None:
        """How passes see a node that is left to stock. They may change it only if the whole pack runs."""
        if self._table.flags is not None or len(op.regions):
            return None
        inputs, results = (
            [self._reader.fact(each) for each in values] for values in (op.operands, op.results)
        )
        origin = trace.Origin(name, inputs, results)
        return node_call(name, inputs, results, origin, functools.partial(self._build_again, op, name))

    def _build_again(self, op: ir.Operation, name: str, inputs: Sequence[Any], expand: bool) -> list[Any]:
        node = self._completed(op, name)
        if expand:
            rule = self._table.for_node(node)[0][-1]
            reason = f"a pass of {self._table.target.name} works on its ops"
            self._rewrites[identity(op)] = Rewrite(node_info(op, node), rule.name, rule.flag, reason)
        return self._dispatcher.build_again(node, inputs, expand)

    def _is_due(self, op: ir.Operation) -> bool:
        """The walk comes to a graph's nodes before the node that has the graph, which gives their types."""
        parent = op.parent
        while parent != self._inside:
            if onnx_name(parent) is not None:
                return False
            parent = parent.parent
        return True

    def _visit(self, op: ir.Operation, name: str) -> None:
        reader, dispatcher = self._reader, self._dispatcher
        node = reader.node(op, name, reader.fact)
        node.is_in_place = True
        findings: Findings = {}
        graphs: list[Graph] = []
        outcome = Outcome()
        trace.frame().reads.clear()
        dispatcher.assumptions.clear()
        warned = len(dispatcher.warnings)
        trace.frame().memo.clear()
        try:
            if len(op.regions):
                graphs = graphs_of(op, reader, reader.fact, findings, is_in_place=True)
            reader.complete(node, graphs)
            outcome = dispatcher.evaluate(node, op.location)
            if self._rules_out_a_case(op, node, outcome):
                findings.clear()
                outcome = dispatcher.evaluate(node, op.location)
            if is_blocked(findings):
                raise Unchecked
            is_ordinary = not graphs and not dispatcher.remarks and outcome.fate is Fate.STOCK
            self._note_remarks(op, node)
            for statement in dict.fromkeys(dispatcher.assumptions):
                self._report.assumptions.append(Assumption(node_info(op, node), statement))
                is_ordinary = False
            if outcome.fate is Fate.REWRITTEN:
                rewrites = rewrites_of(op, node, outcome, self._table.target)
                assert outcome.block is not None
                self._guards.sift(op, outcome.block)
                dispatcher.remember(node, outcome, self._editor.replace(op, node, outcome))
                self._rewrites |= rewrites | {at: f for at, f in findings.items() if isinstance(f, Rewrite)}
                self._kept |= {at: f for at, f in findings.items() if isinstance(f, NodeInfo)}
                return
            if outcome.fate is Fate.KEPT and is_call(node):
                self._keep_call(op, node, outcome)
                return
            self._editor.keep(op, node, outcome)
            if outcome.results is not None:
                dispatcher.remember(node, outcome, [reader.facts[result] for result in op.results])
            is_guarded = self._guard(op, node, outcome)
            is_ordinary &= warned == len(dispatcher.warnings)
            if is_ordinary and not is_guarded and len(node.outputs) == 1:
                self._cache_verdict(op, node, outcome)
        except Exception as error:
            dispatcher.remarks.clear()
            self._editor.keep(op, node, Outcome())
            if outcome.rule:
                rules_behind(error).append(outcome.rule)
            if self._answers_for(node, error):
                own = [] if isinstance(error, Unchecked) else [reader.blocker(op, node, error)]
                self._report.blockers += [*(f for f in findings.values() if isinstance(f, Blocker)), *own]
                dispatcher.opset.keep_unvouched(node)
                self._editor.add_staying(op, None, is_typed=False)
                return
            outcome = Outcome()
        call = self._call(op, name) if outcome.fate is Fate.STOCK else None
        self._editor.add_staying(op, call, is_typed=outcome.results is not None)
        self._note_stay(op, node, outcome)
        if graphs:
            self._visit_graphs(op, graphs)

    def _keep_call(self, op: ir.Operation, node: Node, outcome: Outcome) -> None:
        """The function's body has given the types. A copy of the call without it takes the call's place."""
        with trace.scope(op.location) as block:
            results = self._dispatcher.as_itself(node, outcome, op.location)
        self._editor.replace(op, node, Outcome(Fate.REWRITTEN, outcome.rule, block, results))
        self._kept[identity(op)] = node_info(op, node)

    def _rules_out_a_case(self, op: ir.Operation, node: Node, outcome: Outcome) -> bool:
        """Where a rank depends on the run, the later nodes may allow only one. Then the other is not built."""
        results = outcome.results or []
        split = next((x.split for x in results if isinstance(x, Either)), None)
        if (
            split is None
            or outcome.fate is not Fate.REWRITTEN
            or any(isinstance(x, Either) for x in node.inputs)
        ):
            return False
        following = Graph(op.block, self._reader, self._reader.fact, {}, is_in_place=False)
        case = following.only_case(op, results, split)
        if case is not None:
            assume(split, case)
        return case is not None

    def _guard(self, op: ir.Operation, node: Node, outcome: Outcome) -> bool:
        """Stock checks little, so a node that stays gets its rule's checks. Returns whether any precede it."""
        if (
            outcome.fate is not Fate.STOCK
            or outcome.block is None
            or not self._table.is_selected(outcome.rule)
        ):
            return False
        if was_checked(node, self._table.target) or all(made.condition is None for made in outcome.block.ops):
            return False
        self._proved.append(op)
        if not self._guards.sift(op, outcome.block):
            return False
        self._editor.add_checks(op, outcome.block)
        return True

    def _cache_verdict(self, op: ir.Operation, node: Node, outcome: Outcome) -> None:
        """Only where nothing but the node's form decides what becomes of it: its users must not."""
        x = self._reader.facts[op.result]
        if not isinstance(x, Tensor) or outcome.block is None or (x.dtype.is_unsigned and x.is_constant):
            return
        is_retyped = x.value.type != node.outputs[0].text
        if self._freshly_imported or not is_retyped:
            is_proved = self._table.is_selected(outcome.rule) and is_dynamic((*node.inputs, x))
            verdict = Verdict(x, x.value.type, op.result.type if is_retyped else None, is_proved)
            self._verdicts.add(node, outcome.block, verdict)

    def _answers_for(self, node: Node, error: Exception) -> bool:
        """With only some passes selected, faults of other nodes are not theirs to report."""
        if (self._table.choices.are_given and self._is_chosen(node)) or is_differentiated(*node.inputs):
            return True
        if rules := rules_behind(error):
            return self._table.is_selected(rules[-1])
        return any(map(self._table.is_selected, [None, *self._table.for_op(node.domain, node.op)]))

    def _is_chosen(self, node: Node) -> bool:
        try:
            return self._table.choices.for_node(node) is not None
        except Unsupported:
            return True

    def _note_remarks(self, op: ir.Operation, node: Node) -> None:
        remarks = self._dispatcher.remarks
        if remarks:
            selected = [remark for remark in remarks if self._table.is_selected(remark[0])]
            self._report.remarks += [
                Remark(node_info(op, node), rule.name, why) for rule, why in dict.fromkeys(selected)
            ]
            remarks.clear()

    def _note_stay(self, op: ir.Operation, node: Node, outcome: Outcome) -> None:
        if any(isinstance(x, Composite) for x in node.inputs):
            error = Unsupported(
                "a sequence, optional or tensor of unknown rank that it takes was rewritten; use --tmpatch"
            )
            self._report.blockers.append(self._reader.blocker(op, node, error))
        elif outcome.rule is None or outcome.fate is Fate.KEPT:
            if outcome.fate is Fate.KEPT:
                op.attributes[KEPT] = ir.UnitAttr.get()
                self._kept[identity(op)] = node_info(op, node)
            if not self._dispatcher.opset.keep_unvouched(node):
                error = Unsupported("other ops need a newer opset, and no rule upgrades this one to it")
                self._report.blockers.append(self._reader.blocker(op, node, error))
        elif self._table.is_selected(outcome.rule) and is_dynamic((*node.inputs, *(outcome.results or ()))):
            self._proved.append(op)

    def _visit_graphs(self, op: ir.Operation, graphs: Sequence[Graph]) -> None:
        for region, graph in zip(op.regions, graphs):
            for argument, given in zip(region.blocks[0].arguments, graph.last_arguments):
                declared = self._reader.declared(argument)
                # Stock's importer writes `[]` for an unknown rank.
                if isinstance(given, Tensor) and not (declared.is_complete and declared.rank == given.rank):
                    argument.set_type(self._emitter.type(type_text(given.shape, given.dtype)))
        outside, self._inside = self._inside, op
        rewrite.walk_and_apply_patterns(op, self._patterns)
        self._inside = outside
