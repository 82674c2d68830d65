"""Remembers which nodes were left to stock, so that the next node of the same form costs no trace.

Networks repeat their layers, and a rule is a pure function of its node. A node's form is its attributes, its
declared results, what is known of its operands, and the values of those constants that the rule read.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch_mlir import ir

from tmpatch.graph import constants, trace
from tmpatch.graph.builder.tensor import Tensor
from tmpatch.graph.node import NODE_NAME, Node

_CONSTANT_VALUE = "torch.onnx.value"


@dataclass(slots=True)
class Verdict:
    """The one result of a node that stayed. `new_type` is None if the declared type was right already."""

    result: Tensor
    type_text: str
    new_type: ir.Type | None
    is_proved: bool


class VerdictCache:
    """With `constants_are_alike`, the verdict on a Constant depends on its type alone."""

    def __init__(self, facts: dict[ir.Value, Any], constants_are_alike: bool) -> None:
        self._facts = facts
        self._constant = ir.StringAttr.get("onnx.Constant") if constants_are_alike else None
        self._read_operands: dict[Hashable, list[int]] = {}
        self._verdicts: dict[Hashable, Verdict] = {}
        # About the op that `look_up` saw last.
        self._form: Hashable = None

    def look_up(self, op: ir.Operation) -> Verdict | None:
        """Give the op the result of an earlier node of its form, if there is one."""
        self._form = None
        results = op.results
        if len(results) != 1:
            return None
        result, attributes, operands = results[0], op.attributes, list[Any]()
        name, elements = attributes["name"], None
        form: list[Hashable] = [name, result.type]
        for value in op.operands:
            x = self._facts.get(value, value)
            if type(x) is Tensor:
                form += (x.form, operands.index(x) if x in operands else None)
            elif x is None:
                form.append(None)
            else:
                return None
            operands.append(x)
        if len(attributes) > 1:
            if name == self._constant and len(attributes) == 2 and _CONSTANT_VALUE in attributes:
                elements = attributes[_CONSTANT_VALUE]
                form.append(getattr(elements, "type", elements))
            else:
                form += [item for item in attributes.items() if item[0] != NODE_NAME]
        key = self._form = tuple(form)
        read = self._read_operands.get(key)
        verdict = self._verdicts.get(_with_values(key, operands, read) if read else key)
        if verdict is not None:
            like, value = verdict.result, trace.Value(verdict.type_text, None, result)
            if elements is None:
                self._facts[result] = like.held_in(value)
            else:
                load = functools.partial(constants.read, elements, like.dtype, like.shape)  # type: ignore[arg-type]
                self._facts[result] = Tensor(like.shape, like.dtype, value, load, True)
            if verdict.new_type is not None:
                result.set_type(verdict.new_type)
        return verdict

    def add(self, node: Node, block: trace.Block, verdict: Verdict) -> None:
        """Note that the op which `look_up` saw last has stayed."""
        form, x = self._form, verdict.result
        if form is None or x.dtype.is_narrow or any(map(block.owns, x.shape)):
            return
        if not x.is_constant and x.known is not None and any(map(block.owns, x.known.flat)):
            return
        if node.inputs and x.is_constant and x.known is None:
            return
        reads = trace.frame().reads
        read = [
            i
            for i, each in enumerate(node.inputs)
            if each is not None and each.is_constant and each.origin in reads
        ]
        if any(node.inputs[i].known is None for i in read):
            return
        read = sorted({*read, *self._read_operands.get(form, ())})
        if read:
            self._read_operands[form] = read
        self._verdicts[_with_values(form, node.inputs, read) if read else form] = verdict


def _with_values(form: Hashable, operands: Sequence[Tensor], read: list[int]) -> Hashable:
    return form, *((i, np.asarray(operands[i].load()).tobytes()) for i in read)
