"""Turns a trace into MLIR."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch_mlir import ir

from tmpatch.errors import Unsupported
from tmpatch.graph import constants
from tmpatch.graph.trace import PLACEHOLDER, Block, Op, Value, Vocabulary

_IREES_DIALECTS = ("flow", "stream", "util")


class Emitter:
    """Holds the types and attributes parsed so far, in the current MLIR context."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._types: dict[str, ir.Type] = {}
        self._attributes: dict[str, ir.Attribute] = {}
        self._allowed: set[str] = set()

    def type(self, text: str) -> ir.Type:
        if text not in self._types:
            self._types[text] = ir.Type.parse(text)
        return self._types[text]

    def attribute(self, value: Any) -> ir.Attribute:
        if isinstance(value, str):
            if value not in self._attributes:
                self._attributes[value] = ir.Attribute.parse(value)
            return self._attributes[value]
        if callable(value):
            return constants.computed(value())
        return constants.write(value) if isinstance(value, np.ndarray) else value

    def require_emittable(self, block: Block, results: Iterable[Value]) -> None:
        """Raise now for the ops behind `results` that `emit` would raise for."""
        if all(op.name in self._allowed and not op.regions for op in block.ops):
            return
        own = set(walk(block.ops))
        pending = [op for op in own if not op.results] + [value.op for value in results]
        while pending:
            if (op := pending.pop()) in own:
                own.remove(op)
                if not op.name.startswith(PLACEHOLDER):
                    self._require_allowed(op.name)
                pending += [operand.op for operand in op.operands]

    def emit(self, op: Op, at: ir.InsertionPoint) -> ir.Operation:
        """Create the op with the live ops of its regions, and set each value's `mlir`."""
        self._require_allowed(op.name)
        made = ir.Operation.create(
            op.name,
            [self.type(result.type) for result in op.results],
            [operand.final.mlir for operand in op.operands],
            op.attributes and {name: self.attribute(value) for name, value in op.attributes.items()},
            None,
            len(op.regions),
            op.location,
            at,
        )
        for result, value in zip(op.results, made.results):
            result.mlir = value
        try:
            for index, inner in enumerate(op.regions):
                self._emit_region(inner, made.regions[index], op.location)
        except BaseException:
            made.erase()
            raise
        return made

    def _emit_region(self, block: Block, region: ir.Region, location: ir.Location) -> None:
        types = [self.type(argument.type) for argument in block.arguments]
        body = region.blocks.append(*types, arg_locs=[location] * len(types))
        for argument, value in zip(block.arguments, body.arguments):
            argument.mlir = value
        at = ir.InsertionPoint(body)
        for op in block.ops:
            if op.live:
                self.emit(op, at)

    def _require_allowed(self, name: str) -> None:
        if name in self._allowed:
            return
        if name in self._vocabulary.illegal:
            target = self._vocabulary.target
            raise Unsupported(
                f"it needs {name.removeprefix('torch.')}, which the target {target} cannot lower"
            )
        context, dialect = ir.Context.current, name.partition(".")[0]
        if dialect in _IREES_DIALECTS:
            context.allow_unregistered_dialects = True
        elif dialect == PLACEHOLDER:
            raise ValueError(f"no pass has replaced {name}")
        elif not (context.get_dialect_descriptor(dialect) and context.is_registered_operation(name)):
            raise ValueError(f"there is no op {name}")
        self._allowed.add(name)


def walk(ops: Iterable[Op]) -> list[Op]:
    """The ops, each after those in its regions."""
    found: list[Op] = []
    for op in ops:
        for region in op.regions:
            found += walk(region.ops)
        found.append(op)
    return found
