"""Turns a trace into MLIR."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch_mlir import ir

from tmpatch.errors import Unsupported
from tmpatch.graph import constants
from tmpatch.graph.trace import Block, Op, Value, Vocabulary


class Emitter:
    """Holds the types and attributes parsed so far, in the current MLIR context."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._types: dict[str, ir.Type] = {}
        self._attributes: dict[str, ir.Attribute] = {}

    def type(self, text: str) -> ir.Type:
        if text not in self._types:
            self._types[text] = ir.Type.parse(text)
        return self._types[text]

    def attribute(self, value: Any) -> ir.Attribute:
        if isinstance(value, str):
            if value not in self._attributes:
                self._attributes[value] = ir.Attribute.parse(value)
            return self._attributes[value]
        return constants.write(value) if isinstance(value, np.ndarray) else value

    def emit(self, block: Block, results: Iterable[Value], at: ir.InsertionPoint) -> None:
        """Create the ops that `results` need, all or none, and set each value's `mlir`."""
        _mark_live([value.op for value in results if value.op] + _effects(block))
        created: list[ir.Operation] = []
        try:
            self._emit_block(block, at, created)
        except BaseException:
            for op in reversed(created):
                op.erase()
            raise

    def _emit_block(self, block: Block, at: ir.InsertionPoint, created: list[ir.Operation]) -> None:
        for op in block.ops:
            if not op.live:
                continue
            if op.name in self._vocabulary.illegal:
                name = op.name.removeprefix("torch.")
                raise Unsupported(f"it needs {name}, which the target {self._vocabulary.target} cannot lower")
            made = ir.Operation.create(
                op.name,
                [self.type(result.type) for result in op.results],
                [operand.mlir for operand in op.operands],
                op.attributes and {name: self.attribute(value) for name, value in op.attributes.items()},
                None,
                len(op.regions),
                op.location,
                at,
            )
            created.append(made)
            for result, value in zip(op.results, made.results):
                result.mlir, result.op = value, None
            for index, inner in enumerate(op.regions):
                types = [self.type(argument.type) for argument in inner.arguments]
                body = made.regions[index].blocks.append(*types, arg_locs=[op.location] * len(types))
                for argument, value in zip(inner.arguments, body.arguments):
                    argument.mlir = value
                self._emit_block(inner, ir.InsertionPoint(body), [])


def _effects(block: Block) -> list[Op]:
    return [op for op in block.ops if not op.results]


def _mark_live(pending: list[Op]) -> None:
    while pending:
        op = pending.pop()
        if not op.live:
            op.live = True
            pending += [operand.op for operand in op.operands if operand.op]
            for region in op.regions:
                pending += _effects(region)
