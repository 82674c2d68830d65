"""ONNX's integers wrap round. In TOSA an overflow breaks a REQUIRE, which makes the whole graph unpredictable.

So an op that may overflow is built from those that may not: products, which wrap, and operations on bits.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from torch_mlir import ir

from tmpatch.backends.mlir.editing import dense, insert, replace_op
from tmpatch.backends.mlir.pipeline import all_ops
from tmpatch.backends.tosa.ranges import Range, Ranges, is_integer, range_of_type

_FITS = "torch.onnx_meta.fits"
"""Marks an op whose maker has proved that it keeps to the specification."""
_SHIFTS = ("logical_left_shift", "logical_right_shift", "arithmetic_right_shift")


def make_integers_safe(module: ir.Module) -> None:
    ranges = Ranges()
    for op in all_ops(module):
        if op.name == "tosa.gather":
            _keep_inside(op, ranges)
        if not op.name.startswith("tosa.") or len(op.results) != 1 or not is_integer(op.result):
            continue
        name, fits, build = op.name.removeprefix("tosa."), ranges.note(op), _Builder(op)
        if _FITS in op.attributes:
            del op.attributes[_FITS]
        elif name in _SHIFTS and not Range(0, build.bits - 1).holds(ranges[op.operands[1]]):
            count = op.operands[1]
            op.operands[1] = build("bitwise_and", count, build.bits - 1, type=count.type)
        elif name == "cast" and not is_integer(op.operands[0]) and build.bits > 1:
            _keep_nan_out(op)
        elif name == "intdiv":
            op.operands[1] = build.safe_divisor(op.operands[0], op.operands[1], ranges)
        elif fits or build.bits < 32:
            continue
        elif name in ("add", "sub"):
            replace_op(op, build.wrapping(name, *op.operands))
        elif name == "negate":
            replace_op(op, build.negated(op.operands[0]))
        elif name == "abs":
            replace_op(op, build("maximum", op.operands[0], build.negated(op.operands[0])))
        elif name == "reduce_sum":
            replace_op(op, build.wrapping_sum(op.operands[0], op.attributes["axis"]))


def _keep_inside(gather: ir.Operation, ranges: Ranges) -> None:
    """A branch that is not taken is computed too, from any indices."""
    table, indices = gather.operands
    if table.type.shape[1] > 0 and not Range(0, table.type.shape[1] - 1).holds(ranges[indices]):
        build = _Builder(gather, indices.type)
        gather.operands[1] = build("minimum", build("maximum", indices, 0), table.type.shape[1] - 1)


def _keep_nan_out(cast: ir.Operation) -> None:
    """One NaN makes all of its result unpredictable."""
    (x,) = cast.operands
    build = _Builder(cast, x.type)
    cast.operands[0] = build("select", build.equal(x, x), x, 0)


class _Builder:
    """Builds before an op, and by default in the type of its result."""

    def __init__(self, op: ir.Operation, type: ir.Type = None) -> None:
        self._op, self._type = op, type or op.result.type
        self.bits: int = self._type.element_type.width

    def __call__(
        self, name: str, *operands: ir.Value | int, type: ir.Type = None, **attributes: Any
    ) -> ir.Value:
        like = ir.RankedTensorType.get([1] * self._type.rank, self._type.element_type)
        values = [self._constant(x, like) if isinstance(x, int) else x for x in operands]
        return insert(self._op, f"tosa.{name}", values, type or self._type, **attributes)

    def wrapping(self, name: str, a: ir.Value, b: ir.Value) -> ir.Value:
        """A sum of opposite signs never overflows, nor a difference of like ones. The sign bit is flipped to fit."""
        unlike = self("bitwise_xor", a, b)
        unsafe = self("bitwise_not", unlike) if name == "add" else unlike
        flip = self("bitwise_and", unsafe, range_of_type(a).low)
        return self("bitwise_xor", self(name, self("bitwise_xor", a, flip), b), flip)

    def safe_divisor(self, a: ir.Value, b: ir.Value, ranges: Ranges) -> ir.Value:
        """1 in place of 0, and of the -1 that divides the lowest integer, whose quotient wraps round to itself."""
        lowest, (low, high) = range_of_type(a).low, ranges[b]
        if low > 0 or high < -1:
            return b
        difference = self(
            "bitwise_or", self("bitwise_xor", a, lowest, type=a.type), self("bitwise_not", b, type=b.type)
        )
        b = self("select", self.equal(b, 0), 1, b, type=b.type)
        return self("select", self.equal(difference, 0), 1, b)

    def equal(self, x: ir.Value, y: ir.Value | int) -> ir.Value:
        return self("equal", x, y, type=ir.RankedTensorType.get(x.type.shape, ir.IntegerType.get_signless(1)))

    def negated(self, x: ir.Value) -> ir.Value:
        return self("mul", x, -1, self._constant(0, ir.Type.parse("tensor<1xi8>")))

    def wrapping_sum(self, x: ir.Value, axis: ir.Attribute) -> ir.Value:
        """Digit by digit, with digits so short that their sum fits."""
        length = x.type.shape[axis.value]
        width = max(self.bits - 1 - (length.bit_length() if length > 0 else 30), 1)
        total = None
        for start in range(0, self.bits, width):
            shifted = self("logical_right_shift", x, start, type=x.type) if start else x
            digits = self(
                "reduce_sum", self("bitwise_and", shifted, (1 << width) - 1, type=x.type), axis=axis
            )
            total = (
                self.wrapping("add", total, self("logical_left_shift", digits, start)) if start else digits
            )
        return total

    def _constant(self, number: int, type: ir.Type) -> ir.Value:
        return insert(self._op, "tosa.const", [], type, values=dense(np.array(number), type))
