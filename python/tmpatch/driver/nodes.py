"""The ONNX nodes in a module, and the locations by which rewritten ops trace back to them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import functions
from tmpatch.graph.node import model_nodes
from tmpatch.locations import places
from tmpatch.report import NodeInfo

_FILE_POSITION = re.compile(r":\d+:\d+$")
_TENSOR = re.compile(r"!torch\.vtensor<(\[.*\]|\*),(.*)>")
_SCALAR = re.compile(r"(f|bf|si|ui)(\d+)")
_SCALAR_NAMES = {"f": "float", "bf": "bfloat", "si": "int", "ui": "uint"}


def origin(location: ir.Location) -> str:
    """Equal to the `NodeInfo.location` of the node that an op came from."""
    found = places(location)
    return next(filter(_FILE_POSITION.search, found), found[0] if found else "")


def list_nodes(module: ir.Module) -> list[NodeInfo]:
    """Every node but the constants, nested ones included. Types are left out: most are not known yet."""
    nodes = []
    for function in functions(module):
        opsets = _opsets(function)
        for op in model_nodes(function):
            domain, _, name = op.attributes["name"].value.removeprefix("onnx.").rpartition(".")
            if name != "Constant" and domain != "tmpatch":
                location = origin(op.location)
                given = _attribute(op, "torch.onnx.onnx_node_name")
                label = given.value if isinstance(given, ir.StringAttr) else location
                nodes.append(NodeInfo(label, name, domain, opsets.get(domain, 0), location, ()))
    return nodes


def spell_types(values: Iterable[ir.Value]) -> tuple[str, ...]:
    """In the report's spelling, such as `float32[?,3]`."""
    return tuple(_spell(text) for value in values if (text := str(value.type)) != "!torch.none")


def _spell(text: str) -> str:
    if not (tensor := _TENSOR.fullmatch(text)):
        return text
    shape, element = tensor.groups()
    if scalar := _SCALAR.fullmatch(element):
        element = _SCALAR_NAMES[scalar[1]] + scalar[2]
    return ("bool" if element == "i1" else element) + ("[*]" if shape == "*" else shape)


def _opsets(function: ir.OpView) -> dict[str, int]:
    versions = {"": _attribute(function, "torch.onnx_meta.opset_version")}
    if isinstance(others := _attribute(function, "torch.onnx_meta.opset_versions"), ir.DictAttr):
        versions = {entry.name: entry.attr for entry in others} | versions
    return {domain: found.value for domain, found in versions.items() if isinstance(found, ir.IntegerAttr)}


def _attribute(op: ir.Operation, name: str) -> ir.Attribute:
    return op.attributes[name] if name in op.attributes else ir.UnitAttr.get(op.context)
