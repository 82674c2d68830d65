"""Cut some of a function's nodes out as a module of their own."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch_mlir import ir

from tmpatch.backends.mlir.pipeline import all_ops, empty_module
from tmpatch.driver.nodes import origin

_SYMBOL = "slice"
_SMALL_CONSTANT_BYTES = 128
_RESOURCE_NAME = re.compile(r"(?<=dense_resource<)[^>]*|^ +\S+(?=: \"0x)", re.MULTILINE)


@dataclass(eq=False)
class Unit:
    """The top-level ops that one node has become, with whatever is nested in them."""

    origin: str
    ops: list[ir.Operation] = field(default_factory=list)
    inputs: list[ir.Value] = field(default_factory=list)
    producers: list[Unit] = field(default_factory=list)
    origins: set[str] = field(default_factory=set)
    """Its own origin, and those of the nodes in its bodies."""


class Slicer:
    """`units` are in the function's order. Constants belong to none: each slice gets a copy of its own."""

    def __init__(self, function: ir.OpView) -> None:
        self._function = function
        self._block = function.regions[0].blocks[0]
        self._ops: list[ir.Operation] = [op.operation for op in self._block]
        self._position = {op: position for position, op in enumerate(self._ops)}
        self._producer = {value: op for op in self._ops for value in op.results}
        self._arguments = set(self._block.arguments)
        self._reads = {op: self._outer_operands(op) for op in self._ops}
        self._unit_of: dict[ir.Operation, Unit] = {}
        units: dict[str, Unit] = {}
        for op in self._ops[:-1]:
            # A callee is sliced as a function in its own right.
            if not _is_constant(op) and op.name != "func.call":
                key = origin(op.location)
                self._add(units.setdefault(key, Unit(key)), op)
        self.units = sorted(units.values(), key=lambda unit: self._position[unit.ops[-1]])

    def _add(self, unit: Unit, op: ir.Operation) -> None:
        self._unit_of[op] = unit
        unit.ops.append(op)
        unit.origins.update(origin(inner.location) for inner in _with_nested(op))
        for value in self._reads[op]:
            producer = self._unit_of.get(self._producer.get(value))
            # Stock's importer gives `none` as the type of a result that it knows nothing about.
            if producer is not unit and ("tensor" in str(value.type) or (producer and _is_none(value))):
                unit.inputs.append(value)
                unit.producers += [producer] if producer else []

    def _outer_operands(self, op: ir.Operation) -> list[ir.Value]:
        operands = (value for inner in _with_nested(op) for value in inner.operands)
        return [value for value in operands if value in self._producer or value in self._arguments]

    def extract(self, units: Iterable[Unit]) -> ir.Module:
        """Tensors from other units become arguments, and tensors that anything else reads become results."""
        own = {op for unit in units for op in unit.ops}
        ops, arguments = self._closure(own)
        module = empty_module(self._function.context)
        with module.context, self._function.location:
            attributes = {
                name: self._function.attributes[name]
                for name in ("torch.onnx_meta.opset_version", "torch.onnx_meta.opset_versions")
                if name in self._function.attributes
            }
            function = ir.Operation.create(
                "func.func", None, None, attributes, None, 1, None, ir.InsertionPoint(module.body)
            )
            block = function.regions[0].blocks.append(*(value.type for value in arguments))
            copies = dict(zip(arguments, block.arguments))
            for op in ops:
                copy = op.clone(ip=ir.InsertionPoint(block))
                for inner in _with_nested(copy.operation):
                    for position, value in enumerate(inner.operands):
                        if value in copies:
                            inner.operands[position] = copies[value]
                copies.update(zip(op.results, copy.results))
            results = [copies[v] for op in ops if op in own for v in op.results if self._escapes(v, own)]
            ir.Operation.create("func.return", operands=results, ip=ir.InsertionPoint(block))
            signature = ir.FunctionType.get([v.type for v in arguments], [v.type for v in results])
            function.attributes["function_type"] = ir.TypeAttr.get(signature)
            function.attributes["sym_name"] = ir.StringAttr.get(_SYMBOL)
        return module

    def _closure(self, own: set[ir.Operation]) -> tuple[list[ir.Operation], list[ir.Value]]:
        """Add the constants, and the makers of what no argument can carry: ints, lists, sequences."""
        ops, pending = set(own), list(own)
        while pending:
            for value in self._reads[pending.pop()]:
                op = self._producer.get(value)
                if op is None or op in ops or op.name == "func.call":
                    continue
                if _is_constant(op) or not _is_tensor(value):
                    ops.add(op)
                    pending.append(op)
        ordered = sorted(ops, key=self._position.__getitem__)
        outer = (value for op in ordered for value in self._reads[op] if self._producer.get(value) not in ops)
        return ordered, list(dict.fromkeys(outer))

    def _escapes(self, value: ir.Value, own: set[ir.Operation]) -> bool:
        return _is_tensor(value) and any(
            self._top_level(use.owner.operation) not in own for use in value.uses
        )

    def _top_level(self, op: ir.Operation) -> ir.Operation | None:
        while op is not None and op not in self._position:
            op = op.parent
        return op


def form_of(module: ir.Module) -> str:
    """Equal for two slices that differ only in names and in the values of their weights."""
    text = module.operation.get_asm(
        large_elements_limit=16, large_resource_limit=2 * _SMALL_CONSTANT_BYTES, assume_verified=True
    )
    return _RESOURCE_NAME.sub("", text)


def is_typed(value: ir.Value) -> bool:
    text = str(value.type)
    return not (text == "!torch.vtensor" or "<*" in text or "unk>" in text)


def _is_tensor(value: ir.Value) -> bool:
    return str(value.type).startswith(("!torch.vtensor", "tensor<"))


def _is_none(value: ir.Value) -> bool:
    return str(value.type) == "!torch.none"


def _is_constant(op: ir.Operation) -> bool:
    if op.name == "torch.operator":
        return bool(op.attributes["name"].value == "onnx.Constant")
    return op.name.startswith(("torch.constant.", "torch.vtensor.literal", "arith.constant"))


def _with_nested(op: ir.Operation) -> list[ir.Operation]:
    return all_ops(op) if len(op.regions) else [op]
