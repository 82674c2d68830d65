"""Applies rules to a module: one rewrite pattern on `torch.operator`, and one walk of each function.

A walk visits producers first, so each node's operands are final, and typed, by its turn. The ONNX ops that a rule
builds go through the rules while it runs. So one walk reaches the fixed point.
"""

from __future__ import annotations

from collections.abc import Sequence

from torch_mlir import ir, rewrite

from tmpatch.errors import Unsupported
from tmpatch.ir.emit import Emitter
from tmpatch.ir.node import CHECKED, Node
from tmpatch.ir.tensor import Composite, Tensor, type_text
from tmpatch.report import Blocker, Remark, Report, Rewrite
from tmpatch.rewrite.dispatch import Dispatcher, Outcome, RuleTable, is_dynamic, running
from tmpatch.rewrite.editor import Editor, is_returned
from tmpatch.rewrite.graph import Findings, Graph, graphs_of, is_blocked
from tmpatch.rewrite.precedents import Precedent, Precedents
from tmpatch.rewrite.reading import OPSET, FunctionReader, Unchecked, function_opsets, node_info, onnx_name


def rewrite_module(module: ir.Operation, table: RuleTable, freshly_imported: bool = False) -> Report:
    """In a module `freshly_imported` by us, every domain is kept, and every declared type is only a hint."""
    report = Report()
    with module.context, ir.Location.unknown():
        emitter = Emitter()
        for function in _functions(module):
            _FunctionDriver(function, table, emitter, report, freshly_imported).run()
    return report


def _functions(op: ir.Operation) -> list[ir.Operation]:
    if op.name == "func.func":
        return [op]
    inner = (
        child.operation for region in op.regions for block in region.blocks for child in block.operations
    )
    return [function for child in inner for function in _functions(child)]


def _returns_unsigned_constant(op: ir.Operation, outcome: Outcome) -> bool:
    """See `creation.unfoldable`."""
    return any(
        isinstance(x, Tensor) and x.dtype.is_unsigned and x.is_constant and is_returned(op.results[position])
        for position, x in enumerate(outcome.results or ())
    )


class _FunctionDriver:
    def __init__(
        self,
        function: ir.Operation,
        table: RuleTable,
        emitter: Emitter,
        report: Report,
        freshly_imported: bool,
    ) -> None:
        self._function, self._table, self._emitter, self._report = function, table, emitter, report
        self._dispatcher = Dispatcher(table, function_opsets(function))
        self._reader = FunctionReader(function, self._dispatcher, freshly_imported)
        self._editor = Editor(function, self._reader, emitter, freshly_imported, table.flags is None)
        self._precedents = Precedents(self._reader.facts, len(table.for_op("", "Constant")) == 1)
        self._freshly_imported = freshly_imported
        self._inside = function
        self._proved: list[ir.Operation] = []
        self._failure: BaseException | None = None
        patterns = rewrite.RewritePatternSet()
        patterns.add("torch.operator", self._pattern)
        self._patterns = patterns.freeze()

    def run(self) -> None:
        token = running.set(self._dispatcher)
        try:
            rewrite.walk_and_apply_patterns(self._function, self._patterns)
        finally:
            running.reset(token)
            del self._patterns  # it holds this object through C++, where the collector cannot see
        opset = self._dispatcher.opset.final()
        if self._editor.changed:
            for op in self._proved:
                op.attributes[CHECKED] = ir.UnitAttr.get()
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
            precedent = self._precedents.follow(op)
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
        findings: Findings = {}
        graphs: list[Graph] = []
        outcome = Outcome()
        dispatcher.rule = None
        try:
            if len(op.regions):
                graphs = graphs_of(op, reader, reader.fact, findings, is_in_place=True)
            reader.complete(node, graphs)
            if not graphs:
                self._precedents.watch(node)
            outcome = dispatcher.evaluate(node, op.location)
            if is_blocked(findings):
                raise Unchecked
            is_ordinary = not graphs and not dispatcher.declines and outcome.stays
            self._note_declines(op, node)
            if (
                (not outcome.stays or _returns_unsigned_constant(op, outcome))
                and outcome.rule
                and self._table.is_selected(outcome.rule)
            ):
                rule = outcome.rule
                rewritten = Rewrite(node_info(op, node), rule.name, rule.flag, rule.reason)
                self._editor.replace(op, node, outcome, rewriter)
                self._report.rewrites += [
                    rewritten,
                    *(f for f in findings.values() if isinstance(f, Rewrite)),
                ]
                return True
            self._editor.keep(op, node, outcome)
            if is_ordinary and len(node.outputs) == 1:
                self._set_precedent(op, node, outcome)
        except Exception as error:
            dispatcher.declines.clear()
            self._editor.keep(op, node, Outcome())
            if self._answers_for(node):
                own = [] if isinstance(error, Unchecked) else [reader.blocker(op, node, error)]
                self._report.blockers += [*(f for f in findings.values() if isinstance(f, Blocker)), *own]
                dispatcher.opset.keep_unvouched(node)
                return False
        self._note_stay(op, node, outcome)
        if graphs:
            self._visit_graphs(op, graphs)
        return False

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

    def _answers_for(self, node: Node) -> bool:
        """With only some passes selected, faults of other nodes are not theirs to report."""
        if self._dispatcher.rule:
            return self._table.is_selected(self._dispatcher.rule)
        return any(map(self._table.is_selected, [None, *self._table.for_op(node.domain, node.op)]))

    def _note_declines(self, op: ir.Operation, node: Node) -> None:
        declines = self._dispatcher.declines
        if declines:
            selected = [(rule, why) for rule, why in declines if self._table.is_selected(rule)]
            self._report.remarks += [Remark(node_info(op, node), rule.name, why) for rule, why in selected]
            declines.clear()

    def _note_stay(self, op: ir.Operation, node: Node, outcome: Outcome) -> None:
        if any(isinstance(x, Composite) for x in node.inputs):
            error = Unsupported("its sequence or optional was rewritten, so it must be too; use --tmpatch")
            self._report.blockers.append(self._reader.blocker(op, node, error))
        elif outcome.rule is None:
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
