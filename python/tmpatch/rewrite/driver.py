"""Applies rules to a module: one rewrite pattern on `torch.operator`, and one walk of each function.

A walk visits producers first, so each node's operands are final, and typed, by its turn. The ONNX ops that a rule
builds go through the rules while it runs. So one walk reaches the fixed point.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from torch_mlir import ir, rewrite

from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.graph import trace
from tmpatch.graph.builder.either import Either, assume
from tmpatch.graph.builder.tensor import Composite, Tensor, type_text
from tmpatch.graph.emit import Emitter
from tmpatch.graph.node import CHECKED, KEPT, Node, describe_location, node_info
from tmpatch.report import Assumption, Blocker, NodeInfo, Remark, Report, Rewrite
from tmpatch.rewrite.choices import Identity
from tmpatch.rewrite.decision import Fate, checked_mark, is_dynamic, was_checked
from tmpatch.rewrite.dispatch import Dispatcher, Outcome, rules_behind
from tmpatch.rewrite.editor import Editor
from tmpatch.rewrite.guards import Guards
from tmpatch.rewrite.leftovers import refuse_leftovers
from tmpatch.rewrite.reading import (
    OPSET,
    FunctionReader,
    Unchecked,
    function_opsets,
    onnx_name,
    rewrite_of,
)
from tmpatch.rewrite.subgraph import Findings, Graph, graphs_of, is_blocked
from tmpatch.rewrite.table import RuleTable
from tmpatch.rewrite.verdict_cache import Precedent, Precedents


def rewrite_module(module: ir.Operation, table: RuleTable, freshly_imported: bool = False) -> Report:
    """In a module `freshly_imported` by us, every domain is kept, and every declared type is only a hint."""
    report, functions, choices = Report(), _functions(module), table.choices
    vocabulary = table.target.vocabulary()
    for op in sorted(vocabulary.illegal):
        if functions and not module.context.is_registered_operation(op):
            raise TmpatchError(f"the target {table.target.name} forbids {op}, but there is no such op")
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

    def note(op: ir.Operation) -> ir.WalkResult:
        if name := onnx_name(op):
            domain, _, op_type = name.rpartition(".")
            found.extend(
                (describe_location(op)[0], each, op_type) for each in [domain, *([] if domain else lost)]
            )
        return ir.WalkResult.ADVANCE

    function.walk(note)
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
        self._precedents = Precedents(self._reader.facts, len(table.for_op("", "Constant")) == 1)
        self._guards = Guards(function, self._reader, emitter)
        self._freshly_imported = freshly_imported
        self._inside = function
        self._proved: list[ir.Operation] = []
        self._failure: BaseException | None = None
        patterns = rewrite.RewritePatternSet()
        patterns.add("torch.operator", self._pattern)
        self._patterns = patterns.freeze()

    def run(self) -> None:
        try:
            rewrite.walk_and_apply_patterns(self._function, self._patterns)
        finally:
            del self._patterns  # it holds this object through C++, where the collector cannot see
        opset = self._dispatcher.opset.final()
        relies_on_names = self._table.flags is None or bool(self._table.flags and self._editor.changed)
        self._dispatcher.assumptions.clear()
        self._editor.changed |= self._guards.emit_at_start(relies_on_names)
        self._report.assumptions += [
            Assumption(None, statement) for statement in self._dispatcher.assumptions
        ]
        if self._editor.changed:
            for op in self._proved:
                op.attributes[CHECKED] = self._emitter.attribute(checked_mark(self._table.target))
        # Stock wants an opset even if no ONNX op is left.
        lacks_opset = self._editor.changed and OPSET not in self._function.attributes
        if opset != self._dispatcher.opset.original or lacks_opset:
            self._function.attributes[OPSET] = self._emitter.attribute(f"{opset} : si64")
        self._editor.finish()
        if self._failure:
            raise self._failure

    def _pattern(self, view: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
        """Returns False where it rewrote the op, as the bindings want. No exception may cross them."""
        try:
            op = view.operation
            if self._failure or (op.parent != self._inside and not self._is_due(op)):
                return True
            precedent = None if self._table.choices.are_given else self._precedents.follow(op)
            if precedent is None:
                name = onnx_name(op)
                return name is None or not self._visit(op, name, rewriter)
            if precedent.is_proved:
                self._proved.append(op)
            return True
        except BaseException as error:
            self._failure = error
            return True

    def _is_due(self, op: ir.Operation) -> bool:
        """The walk comes to a graph's nodes before the node that has the graph, which gives their types."""
        parent = op.parent
        while parent != self._inside:
            if onnx_name(parent) is not None:
                return False
            parent = parent.parent
        return True

    def _visit(self, op: ir.Operation, name: str, rewriter: rewrite.PatternRewriter) -> bool:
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
                rewritten = rewrite_of(op, node, outcome, self._table.target)
                assert outcome.block is not None
                self._guards.sift(op, outcome.block)
                self._editor.replace(op, node, outcome, rewriter)
                self._report.rewrites += [
                    rewritten,
                    *(f for f in findings.values() if isinstance(f, Rewrite)),
                ]
                self._report.kept += [f for f in findings.values() if isinstance(f, NodeInfo)]
                return True
            self._editor.keep(op, node, outcome)
            is_guarded = self._guard(op, node, outcome)
            is_ordinary &= warned == len(dispatcher.warnings)
            if is_ordinary and not is_guarded and len(node.outputs) == 1:
                self._set_precedent(op, node, outcome)
        except Exception as error:
            dispatcher.remarks.clear()
            self._editor.keep(op, node, Outcome())
            if outcome.rule:
                rules_behind(error).append(outcome.rule)
            if self._answers_for(node, error):
                own = [] if isinstance(error, Unchecked) else [reader.blocker(op, node, error)]
                self._report.blockers += [*(f for f in findings.values() if isinstance(f, Blocker)), *own]
                dispatcher.opset.keep_unvouched(node)
                return False
            outcome = Outcome()
        self._note_stay(op, node, outcome)
        if graphs:
            self._visit_graphs(op, graphs)
        return False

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
        if was_checked(node, self._table.target) or not self._guards.sift(op, outcome.block):
            return False
        self._editor.check_before(op, outcome.block)
        self._proved.append(op)
        return True

    def _set_precedent(self, op: ir.Operation, node: Node, outcome: Outcome) -> None:
        """Only where nothing but the node's form decides what becomes of it: its users must not."""
        x = self._reader.facts[op.result]
        if not isinstance(x, Tensor) or outcome.block is None or (x.dtype.is_unsigned and x.is_constant):
            return
        is_retyped = x.value.type != node.outputs[0].text
        if self._freshly_imported or not is_retyped:
            is_proved = self._table.is_selected(outcome.rule) and is_dynamic((*node.inputs, x))
            precedent = Precedent(x, x.value.type, op.result.type if is_retyped else None, is_proved)
            self._precedents.add(node, outcome.block, precedent)

    def _answers_for(self, node: Node, error: Exception) -> bool:
        """With only some passes selected, faults of other nodes are not theirs to report."""
        if self._table.choices.are_given and self._is_chosen(node):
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
                Remark(node_info(op, node), rule.name, why, done) for rule, why, done in selected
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
                self._report.kept.append(node_info(op, node))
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
