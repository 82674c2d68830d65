"""When a compiled model may give a call to worker threads."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from torch_mlir import ir

from tmpatch.backends.iree.metadata import ALWAYS, NEVER, WHERE_FASTER
from tmpatch.backends.iree.miscompiles import op_name
from tmpatch.backends.mlir.pipeline import all_ops
from tmpatch.importer.walk import all_nodes, bodies

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

# Stock keeps the seed of its random numbers in a global.
_DRAWS = re.compile(r"uniform|bernoulli|rand|normal(?!iz)|multinomial|dropout", re.IGNORECASE)
_FEW_TURNS = 1024


def use_of_workers(module: ir.Module, model: ModelProto | None) -> str:
    """IREE queues all the turns of a loop for its workers at once, in some 20 kB each, unless it has to wait."""
    if model is None:
        return ALWAYS
    ops = all_ops(module)
    nodes = all_nodes(node for owner in (model.graph, *model.functions) for node in owner.node)
    if any(map(_never_waits, nodes)) and any(map(_may_be_long, ops)):
        return NEVER
    return ALWAYS if any(_DRAWS.search(op_name(op)) for op in ops) else WHERE_FASTER


def _never_waits(node: NodeProto) -> bool:
    """A loop waits at each turn if that computes whether to go on."""
    if node.op_type != "Loop":
        return node.op_type == "Scan"
    has_condition = len(node.input) > 1 and bool(node.input[1])
    return not has_condition or not any(
        output.name in each.output and each.op_type not in ("Identity", "Constant")
        for body in bodies(node)
        for output in body.output[:1]
        for each in body.node
    )


def _may_be_long(op: ir.Operation) -> bool:
    if op.name != "torch.prim.Loop":
        return op_name(op) in ("onnx.Loop", "onnx.Scan")
    count = op.operands[0].owner
    is_constant = not isinstance(count, ir.Block) and count.operation.name == "torch.constant.int"
    return not is_constant or count.attributes["value"].value > _FEW_TURNS
