"""An ONNX node, and the marks that tmpatch puts on its `torch.operator`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from torch_mlir import ir

from tmpatch.graph.declared import Declared
from tmpatch.report import NodeInfo

OP_PREFIX = "onnx."
ATTRIBUTE_PREFIX = "torch.onnx."
NODE_NAME = "torch.onnx.onnx_node_name"
# On an op that was left to stock on a proof about its dynamic dims, which the rewritten IR no longer shows.
# Its value names the target that the op was checked for.
CHECKED = "torch.onnx_meta.checked"
# On a function whose inputs' dims of one name are checked to be equal.
GUARDED = "torch.onnx_meta.guarded"
# On an op whose name has lost its domain: the user's word on which that is. Empty for the standard's own.
DOMAIN = "torch.onnx_meta.domain"
# On an op that stays for the user's own back end.
KEPT = "torch.onnx_meta.kept"
# On a function, and on a kept op that a rule or a pattern built at another opset than its function's.
OPSET = "torch.onnx_meta.opset_version"
OTHER_OPSETS = "torch.onnx_meta.opset_versions"
GRAPH_NAMES = "torch.onnx_meta.graphs"
# On a call of one of the model's local functions, whose body is its one graph.
LOCAL_FUNCTION = "torch.onnx_meta.local_function"


@dataclass(slots=True)
class Node:
    op: str
    domain: str
    opset: int
    inputs: list[Any]
    attributes: dict[str, Any]
    outputs: Sequence[Declared]
    mlir_attributes: dict[str, Any] | None = None
    """As the op in the module has them; None for a node that a rule made."""
    source: ir.Operation | None = None
    """That op."""
    is_in_place: bool = False
    """Whether that op itself can stay. One that a rule builds, also by calling a graph, stays as a copy."""


def onnx_name(op: ir.Operation) -> str | None:
    """The name without its prefix, if this is an ONNX op."""
    if op.name != "torch.operator":
        return None
    name: str = op.attributes["name"].value_bytes.decode(errors="replace")
    return name[len(OP_PREFIX) :] if name.startswith(OP_PREFIX) else None


def identity(op: ir.Operation) -> Hashable:
    """A key for a node. An op's own hash changes with its types and attributes."""
    key: Hashable = op.results[0] if len(op.results) else op
    return key


def is_call(node: Node) -> bool:
    """Whether it calls one of the model's local functions."""
    return LOCAL_FUNCTION in (node.mlir_attributes or ())


def model_nodes(root: ir.Operation) -> list[ir.Operation]:
    """Nested ones too, but not those in the body of a local function that is kept."""
    found = []

    def note(op: ir.Operation) -> ir.WalkResult:
        if op.name != "torch.operator":
            return ir.WalkResult.ADVANCE
        found.append(op)
        return ir.WalkResult.SKIP if LOCAL_FUNCTION in op.attributes else ir.WalkResult.ADVANCE

    root.operation.walk(note, ir.WalkOrder.PRE_ORDER)
    return found


def is_returned(result: ir.Value) -> bool:
    return any(use.owner.operation.name == "func.return" for use in result.uses)


def node_info(op: ir.Operation, node: Node) -> NodeInfo:
    return _info(*describe_location(op), node)


def info_at(location: ir.Location | None, node: Node) -> NodeInfo:
    """For a node that is not in the module."""
    name, position = name_and_position(location)
    return _info(name, position or name or "<unknown>", node)


def _info(name: str, location: str, node: Node) -> NodeInfo:
    types = tuple("" if x is None else repr(x) for x in node.inputs)
    return NodeInfo(name, node.op, node.domain, node.opset, location, types)


def describe_location(op: ir.Operation) -> tuple[str, str]:
    """The node's name, and where to point the user."""
    name, position = name_and_position(op.location)
    if isinstance(stated := op.attributes.get(NODE_NAME), ir.StringAttr):
        name = stated.value_bytes.decode(errors="surrogateescape")
    return name, position or name or "<unknown>"


def name_and_position(location: ir.Location | None) -> tuple[str, str]:
    """Each is empty if the location has none."""
    name = ""
    if isinstance(location, ir.FusedLoc):  # of a pattern's nodes, the last comes first
        location = location.locations[0]
    if isinstance(location, ir.NameLoc):
        name, location = location.name_str, location.child_loc
    if isinstance(location, ir.FileLineColLoc):
        return name, f"{location.filename}:{location.start_line}:{location.start_col}"
    return name, ""
