"""Prints the torch IR on standard input as formulas, for FileCheck. The IR needs `--mlir-print-debuginfo`.

Constants, lists and sizes stand where they are used, and so does a value with one use, if the line has room. Inputs
have their ONNX names, outputs are `%out0` and so on, and other values are numbered within their node. So a test
pins every operand, constant and axis order, but neither SSA numbers nor the place of a constant. `<2x1: 3 4>` is a
literal tensor.
"""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch_mlir import ir
from torch_mlir._mlir_libs._torchMlir import register_dialect

WIDTH = 96
MOST_ELEMENTS = 24
LITERALS = {"torch.vtensor.literal": "value", "onnx.Constant": "torch.onnx.value"}
ALWAYS_INLINE = ("torch.constant.", "torch.prim.ListConstruct", "torch.aten.size.int")
NUMPY_KINDS = {"f": "f", "si": "i", "ui": "u", "i": "u"}


class Line(NamedTuple):
    node: str
    text: str


def name_of(op: ir.Operation) -> str:
    return op.attributes["name"].value if op.name == "torch.operator" else op.name


def node_of(located: ir.Operation | ir.Value) -> str:
    """The name of the ONNX node or input."""
    return "".join(re.findall(r'"([^"]*)"', str(located.location))[:1])


def type_of(value: ir.Value) -> str:
    return re.sub(r"vtensor<(\[.*\]),(\w+)>", r"\2\1", str(value.type).replace("!torch.", ""))


def number(value: float | int | str) -> str:
    return str(float(f"{value:.6g}")) if isinstance(value, float) else str(value)


def literal(attribute: ir.Attribute, blobs: dict[str, str]) -> str:
    shape, dtype = attribute.type.shape, str(attribute.type.element_type)
    kind, contents = re.fullmatch(r'(\w+)<"?(.*?)"?> : .*', str(attribute)).groups()
    if kind == "dense_resource":
        code, bits = re.fullmatch(r"([a-z]+)(\d+).*", dtype).groups()
        raw = bytes.fromhex(blobs[contents])
        elements = np.frombuffer(raw, f"{NUMPY_KINDS.get(code, 'u')}{max(int(bits) // 8, 1)}").tolist()
    else:
        elements = [attribute.get_splat_value()] if attribute.is_splat else list(attribute)
        elements = [getattr(each, "value", each) for each in elements]
    words = [number(bool(each) if dtype == "i1" else each) for each in elements]
    words = words[:1] if len(set(words)) == 1 else words
    text = " ".join(words[:MOST_ELEMENTS] + ["..."] * (len(words) > MOST_ELEMENTS))
    return f"<{'x'.join(map(str, shape))}: {text}>" if shape else f"<{text}>"


class Printer:
    """Writes one function."""

    def __init__(self, function: ir.Operation, blobs: dict[str, str]) -> None:
        self.blobs, self.lines, self.counts = blobs, list[Line](), Counter[str]()
        block = function.regions[0].blocks[0]
        *ops, end = (each.operation for each in block.operations)
        outputs = [f"out{index}" for index in range(len(end.operands))]
        self.names = {value: f"%{node_of(value)}" for value in block.arguments}
        for output, value in zip(outputs, end.operands):
            if value not in self.names and not self.is_trivial(value.owner.operation):
                self.names[value] = f"%{output}"
        # Guards are hoisted, so bring each node's ops together again.
        ends = {node_of(op): index for index, op in enumerate(ops) if not self.is_trivial(op)}
        for op in sorted(ops, key=lambda op: ends.get(node_of(op), 0)):
            self.statement(op, "")
        for output, value in zip(outputs, end.operands):
            if self.names.get(value) != f"%{output}":
                node = "" if isinstance(value, ir.BlockArgument) else node_of(value.owner.operation)
                self.lines.append(Line(node, f"%{output} = {self.operand(value, '')} : {type_of(value)}"))

    @staticmethod
    def is_trivial(op: ir.Operation) -> bool:
        return op.name.startswith(ALWAYS_INLINE) or any(
            name_of(op) == name and attribute in op.attributes for name, attribute in LITERALS.items()
        )

    def is_inline(self, op: ir.Operation) -> bool:
        if self.is_trivial(op):
            return True
        if len(op.results) != 1 or len(op.regions) or op.results[0] in self.names:
            return False
        users = list(self.users(op.results[0]))
        return len(users) == 1 and users[0].parent == op.parent and node_of(users[0]) == node_of(op)

    def users(self, value: ir.Value) -> Iterator[ir.Operation]:
        for use in value.uses:
            op = use.owner.operation
            yield from self.users(op.results[0]) if self.is_trivial(op) else [op]

    def name(self, value: ir.Value, node: str) -> str:
        if value not in self.names:
            is_local = all(node_of(user) == node for user in self.users(value))
            self.counts[node] += 1
            self.names[value] = f"%{'' if is_local else node + '.'}{self.counts[node]}"
        return self.names[value]

    def operand(self, value: ir.Value, indent: str) -> str:
        if value not in self.names and not self.is_inline(value.owner.operation):
            return self.name(value, node_of(value.owner.operation))
        return self.names.get(value) or self.expression(value.owner.operation, indent)

    def expression(self, op: ir.Operation, indent: str) -> str:
        name = name_of(op)
        if name.startswith("torch.constant."):
            return number(op.attributes["value"].value) if "value" in op.attributes else "None"
        if name in LITERALS and self.is_trivial(op):
            return literal(op.attributes[LITERALS[name]], self.blobs)
        values, label = list(op.operands), re.sub(r"^torch\.(aten\.)?|\.Tensor$", "", name)
        if label == "to.dtype":
            values, label = values[:1], "to." + type_of(op.results[0]).partition("[")[0]
        texts = [self.operand(value, indent) for value in values]
        nested = [
            i for i, v in enumerate(values) if v not in self.names and not self.is_trivial(v.owner.operation)
        ]
        while nested and len(label) + len(", ".join(texts)) > WIDTH - 16:
            nested.remove(longest := max(nested, key=lambda i: len(texts[i])))
            self.assign(values[longest].owner.operation, texts[longest], indent)
            texts[longest] = self.names[values[longest]]
        if name == "torch.prim.ListConstruct":
            return f"[{', '.join(texts)}]"
        texts += [
            f"{key.removeprefix('torch.onnx.')}={re.sub(r' : [a-z]+[0-9]+', '', str(op.attributes[key]))}"
            for key in op.attributes
            if key.startswith("torch.onnx.")
        ]
        return f"{label}({', '.join(texts)})"

    def assign(self, op: ir.Operation, text: str, indent: str) -> None:
        if len(op.results):
            names = ", ".join(self.name(result, node_of(op)) for result in op.results)
            text = f"{names} = {text} : {', '.join(map(type_of, op.results))}"
        self.lines.append(Line(node_of(op), indent + text))

    def statement(self, op: ir.Operation, indent: str) -> None:
        if self.is_inline(op):
            return
        self.assign(op, self.expression(op, indent), indent)
        for block in (block for region in op.regions for block in region):
            arguments = ", ".join(self.name(value, node_of(op)) for value in block.arguments)
            self.lines.append(Line(node_of(op), f"{indent}block({arguments}):"))
            for inner in block.operations:
                self.statement(inner.operation, indent + "  ")


def formulas(text: str) -> Iterator[list[Line]]:
    """The lines of each module's first function."""
    for piece in filter(str.strip, text.split("// -----")):
        with ir.Context() as context:
            register_dialect(context)
            module = ir.Module.parse(piece)
            blobs = dict(re.findall(r'"?([^\s"]+)"?: "0x\w{8}(\w*)"', piece))
            yield Printer(module.body.operations[0].operation, blobs).lines


if __name__ == "__main__":
    for lines in formulas(sys.stdin.read()):
        print(*(line.text for line in lines), sep="\n")
