"""Adds nodes to an ONNX graph, written as formulas."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tmpatch.graph.arrays import from_array, type_code
from tmpatch.importer.walk import all_graphs


class Writer:
    """Gives each new value and node a name that the graph does not have yet."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.prefix = ""
        """Of the names of new nodes, so that a report says what they are for."""
        self._names = {
            name
            for each in all_graphs(graph)
            for name in (
                *(value.name for value in (*each.input, *each.initializer)),
                *(name for node in each.node for name in (node.name, *node.output)),
            )
        }
        self._numbers: dict[tuple[float, np.dtype], Term] = {}

    def fresh(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._names:
            name, count = f"{wanted}_{count + 1}", count + 1
        self._names.add(name)
        return name

    def node(self, op: str, *operands: Term, **attributes: Any) -> Term:
        """Its result has the type of its first operand."""
        name = self.fresh(self.prefix + op)
        self.graph.node.append(helper.make_node(op, [x.name for x in operands], [name], name, **attributes))
        return Term(self, name, operands[0].dtype)

    def number(self, value: float, dtype: np.dtype) -> Term:
        if (value, dtype) not in self._numbers:
            name = self.fresh(f"training/{dtype.name}({value})")
            self.graph.initializer.append(from_array(np.array(value, dtype), name))
            self._numbers[value, dtype] = Term(self, name, dtype)
        return self._numbers[value, dtype]


@dataclass(frozen=True)
class Term:
    """A value of the graph."""

    writer: Writer
    name: str
    dtype: np.dtype

    def apply(self, op: str, *others: Term | float, **attributes: Any) -> Term:
        return self.writer.node(op, self, *map(self._alike, others), **attributes)

    def to(self, dtype: np.dtype) -> Term:
        if dtype == self.dtype:
            return self
        return Term(self.writer, self.apply("Cast", to=type_code(dtype)).name, dtype)

    def widen(self) -> Term:
        return self if self.dtype.itemsize >= 4 else self.to(np.dtype(np.float32))

    def _alike(self, x: Term | float) -> Term:
        return x.to(self.dtype) if isinstance(x, Term) else self.writer.number(x, self.dtype)

    def __add__(self, other: Term | float) -> Term:
        return self.apply("Add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("Sub", other)

    def __rsub__(self, other: float) -> Term:
        return self._alike(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("Mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("Div", other)

    def __rtruediv__(self, other: float) -> Term:
        return self._alike(other) / self

    def __rpow__(self, other: float) -> Term:
        return self._alike(other).apply("Pow", self)
