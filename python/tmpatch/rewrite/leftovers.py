"""Blocks nodes for what remains of them in the finished function.

A node alone does not show that. A Shape of a dynamic tensor is harmless if the Reshape that reads it needs no sizes.
"""

from __future__ import annotations

from torch_mlir import ir

from tmpatch.graph.declared import Declared, parse_type
from tmpatch.graph.node import KEPT, describe_location, onnx_name
from tmpatch.report import Blocker, NodeInfo, Report
from tmpatch.rewrite.reading import function_opsets
from tmpatch.targets.target import Target


def refuse_leftovers(function: ir.Operation, target: Target, report: Report) -> None:
    """Nodes that only inherit the trouble of an earlier one are not named."""
    refusals = target.refusals()
    if not refusals:
        return
    rewritten = {rewrite.node.location: rewrite.node for rewrite in report.rewrites}
    blocked = {blocker.node.location for blocker in report.blockers}
    spoilt: set[ir.Value] = set()
    types: dict[ir.Type, Declared] = {}

    def declared(value: ir.Value) -> Declared:
        if value.type not in types:
            types[value.type] = parse_type(str(value.type))
        return types[value.type]

    def visit(op: ir.Operation) -> ir.WalkResult:
        name, location = describe_location(op)
        operands, results = list(op.operands), list(op.results)
        if location in blocked or not spoilt.isdisjoint(operands):
            spoilt.update(result for result in results if not _is_static(declared(result)))
        elif results and KEPT not in op.attributes:
            node_op = onnx_name(op)
            described = (
                node_op or op.name.removeprefix("torch."),
                [*map(declared, operands)],
                [*map(declared, results)],
            )
            if reason := next(filter(None, (refusal(*described) for refusal in refusals)), None):
                opset = function_opsets(function).get("", 0)
                node = rewritten.get(location) or NodeInfo(name, described[0], "", opset, location, ())
                report.blockers.append(Blocker(node, "unsupported", reason))
                blocked.add(location)
                spoilt.update(results)
        return ir.WalkResult.ADVANCE

    function.walk(visit)


def _is_static(declared: Declared) -> bool:
    return declared.is_complete and None not in (declared.shape or ())
