"""The least and the most that the elements of TOSA's integer tensors can be."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from torch_mlir import ir

from tmpatch.backends.mlir.editing import element_dtype, elements_of

_MOVES = ("reshape", "transpose", "slice", "tile", "reverse", "gather", "reduce_max", "reduce_min", "cast")
_PRODUCTS = ("conv2d", "conv3d", "transpose_conv2d", "depthwise_conv2d", "matmul")
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "maximum": max,
    "minimum": min,
}
_LARGEST_TERM = 255 * 255


class Range(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of(numbers: Iterable[int]) -> Range:
        numbers = list(numbers)
        return Range(min(numbers), max(numbers))

    def holds(self, other: Range) -> bool:
        return self.low <= other.low and other.high <= self.high


def is_integer(x: ir.Value) -> bool:
    return isinstance(x.type, ir.RankedTensorType) and isinstance(x.type.element_type, ir.IntegerType)


def range_of_type(x: ir.Value) -> Range:
    bits = x.type.element_type.width
    return Range(0, 1) if bits == 1 else Range(-(1 << bits - 1), (1 << bits - 1) - 1)


class Ranges:
    """Told of ops in their order. What it was not told of may be anything of its type."""

    def __init__(self) -> None:
        self._known: dict[ir.Value, Range] = {}

    def __getitem__(self, x: ir.Value) -> Range:
        return self._known.get(x) or range_of_type(x)

    def note(self, op: ir.Operation) -> bool:
        """Whether the op's exact result is known to fit its type."""
        exact = self._exact(op.name.removeprefix("tosa."), op, list(op.operands))
        fits = exact is not None and range_of_type(op.result).holds(exact)
        if exact is not None and fits:
            self._known[op.result] = exact
        return fits

    def _exact(self, name: str, op: ir.Operation, operands: list[ir.Value]) -> Range | None:
        if name == "const":
            values = elements_of(op.attributes["values"])
            return Range(int(values.min()), int(values.max())) if values.size else None
        if name == "argmax":
            return Range(0, _length(operands[0], op))
        if not operands or not is_integer(operands[0]):
            return None
        ranges = [self[x] for x in operands if is_integer(x)]
        first = ranges[0]
        if name in _MOVES:
            return first
        if name in ("concat", "pad", "select"):
            return Range.of(itertools.chain(*ranges[name == "select" :]))
        if name in _MONOTONIC and (name != "mul" or ranges[2] == (0, 0)):
            return Range.of(itertools.starmap(_MONOTONIC[name], itertools.product(first, ranges[1])))
        if name in ("abs", "negate", "intdiv"):
            largest = max(map(abs, first))
            return Range(0 if name == "abs" else -largest, largest)
        if name == "bitwise_and" and (masks := [each.high for each in ranges if each.low >= 0]):
            return Range(0, min(masks))
        if name == "arithmetic_right_shift" and ranges[1].low >= 0 and not op.attributes["round"].value:
            return Range.of(x >> min(count, 63) for x in first for count in ranges[1])
        if name == "clz":
            return Range(0, element_dtype(op.result.type).bits)
        if name == "reduce_sum":
            return Range.of([0, *(x * _length(operands[0], op) for x in first)])
        if name in _PRODUCTS and element_dtype(operands[0].type).bits == 8:
            most = _terms(name, operands[1].type.shape) * _LARGEST_TERM + max(map(abs, ranges[2]))
            return Range(-most, most)
        if name == "rescale":
            multiplier, shift, zero, result_zero = ranges[1:]
            most = ((max(map(abs, first)) + max(map(abs, zero))) * multiplier.high >> shift.low) + 1
            return Range(-most, most) if result_zero == (0, 0) else None
        return None


def _length(x: ir.Value, op: ir.Operation) -> int:
    """Of the op's axis. No dim is longer than int32 can count."""
    size: int = x.type.shape[op.attributes["axis"].value]
    return size if size >= 0 else int(np.iinfo(np.int32).max)


def _terms(name: str, weights: list[int]) -> int:
    sizes = weights[:2] if name == "depthwise_conv2d" else weights[1:2] if name == "matmul" else weights[1:]
    return abs(math.prod(sizes))
