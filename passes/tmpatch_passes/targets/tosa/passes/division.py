"""TOSA divides floats by multiplying with the reciprocal, so that 41 / 41 is just below 1.

That is good enough, unless the quotient is rounded to an integer or compared. Then it is worked out again, exactly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmpatch import DType, NotApplicable, Size, Tensor, ops
from tmpatch.graph import trace
from tmpatch.graph.dtype import BY_CODE
from tmpatch.graph.node import Node
from tmpatch.rewrite.dispatch import assume
from tmpatch.rewrite.reading import onnx_name
from tmpatch.rewrite.verdict_cache import set_no_precedent
from tmpatch_passes.targets.dataflow.common import plain
from tmpatch_passes.targets.dataflow.spellings.constants import is_filled_with
from tmpatch_passes.targets.tosa.target import tosa

_REMAINDER_STEPS = 4

_DIVIDES = {"Div", "Mean", "ReduceMean"}
_ROUNDS_INSIDE = (
    "DynamicQuantize",
    "QLinear",
    "QGemm",
    "MatMulNBits",
    "MaxRoiPool",
    "RoiAlign",
    "MelWeightMatrix",
)
# Ops whose result jumps, and ops through which the last bit of a quotient can still decide that.
_JUMPS = {
    "Floor",
    "Ceil",
    "Round",
    "Sign",
    "Mod",
    "Equal",
    "Less",
    "Greater",
    "LessOrEqual",
    "GreaterOrEqual",
}
_CARRIES = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Min", "Max", "Clip", "Relu", "Where", "Cast"),
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad"),
    *("Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND", "ReduceMax", "ReduceMin"),
}
_MOST_CARRIERS = 12
# Deeper than this target, whose trust in an op would otherwise hold.
_BEYOND_TRUST = 3

_is_exact: ContextVar[bool] = ContextVar("tmpatch_exact_division", default=False)


@dataclass(eq=False)
class _Quotient:
    """A tensor's origin, which stays with it from node to node."""

    dividend: Tensor
    divisor: Tensor


@tosa.spells("aten.div.Tensor")
def divide(x: Tensor, y: Tensor, *, shape: Sequence[Size], dtype: DType) -> Tensor:
    if not dtype.is_float:
        raise NotApplicable
    if dtype.is_half:
        return (x.widen() / y.widen()).to(dtype)
    # MLIR would fold these two, as products with 0.
    if is_filled_with(x, np.logical_not):
        return ops.broadcast_to(ops.where(abs(y) > 0, ops.constant(0, dtype), np.nan), shape)
    if is_filled_with(y, np.isinf):
        return ops.broadcast_to(x - x, shape)
    rough = plain("div.Tensor", x, y, shape=shape, dtype=dtype)
    quotient = Tensor(rough.shape, dtype, rough.value, origin=_Quotient(x, y))
    return exact(quotient) if _is_exact.get() else quotient


def dividing_as_needed(node: Node, build: Callable[[], Any]) -> Any:
    """Build the node, with exact division if it or a later one turns the last bit into a whole step."""
    is_needed = node.op.startswith(_ROUNDS_INSIDE)
    if node.op in _DIVIDES and node.source is not None and node.inputs[0].dtype.is_float:
        set_no_precedent()
        if is_needed := _reaches_jump(node.source):
            trace.frame().note_respelt("a rough quotient", _BEYOND_TRUST)
    token = _is_exact.set(is_needed)
    try:
        return build()
    finally:
        _is_exact.reset(token)


def _reaches_jump(source: Any) -> bool:
    carriers = {source}
    for _step in range(_MOST_CARRIERS):
        users = {use.owner.operation for op in carriers for result in op.results for use in result.uses}
        if any(onnx_name(op) in _JUMPS or _casts_to_integer(op) for op in users):
            return True
        # A graph's results are those of its node.
        carriers = {op for op in users if onnx_name(op) in _CARRIES}
        carriers |= {op.parent for op in users if op.name == "torch.operator_terminator"}
    return False


def _casts_to_integer(op: Any) -> bool:
    name = onnx_name(op)
    if name == "Cast":
        dtype = BY_CODE.get(getattr(op.attributes.get("torch.onnx.to"), "value", 0))
        return dtype is None or not dtype.is_float
    return name == "CastLike"


def exact(x: Tensor) -> Tensor:
    """`x`, rounded as a true division is if it is a quotient."""
    if not isinstance(x.origin, _Quotient):
        return x
    dividend, divisor = x.origin.dividend, x.origin.divisor
    leading = _leading_bits(x)
    rest = _rest(dividend, leading, divisor)
    better = leading + plain("div.Tensor", rest, divisor, shape=rest.shape, dtype=rest.dtype)
    return ops.with_shape(ops.where(abs(better) < np.inf, better, x), x.shape)


def _half_bits(dtype: DType) -> int:
    return int(np.finfo(dtype.numpy).nmant) // 2 + 1


def _leading_bits(x: Tensor) -> Tensor:
    """Veltkamp's split. The product of two such numbers, or of what is left of them, is exact."""
    scaled = x * float((1 << _half_bits(x.dtype)) + 1)
    return scaled - (scaled - x)


def _rest(dividend: Tensor, quotient: Tensor, divisor: Tensor) -> Tensor:
    """`dividend - quotient * divisor` without rounding, for a quotient of leading bits."""
    leading = _leading_bits(divisor)
    return dividend - quotient * leading - quotient * (divisor - leading)


def _rounding(name: str) -> Callable[..., Tensor]:
    return lambda x, *, shape, dtype: plain(name, exact(x), shape=shape, dtype=dtype)


for _name in ("floor", "ceil", "round"):
    tosa.spells(f"aten.{_name}")(_rounding(_name))


@tosa.spells("aten.remainder.Tensor")
def remainder(x: Tensor, y: Tensor, *, dtype: DType, **_: object) -> Tensor:
    """Long division, half a float's digits at a time."""
    if not dtype.is_float:
        raise NotApplicable
    x, y = x.widen(), y.widen()
    assume(f"the quotient is below 2^{_REMAINDER_STEPS * (_half_bits(x.dtype) - 2)}")
    rest = ops.where(ops.equal(y, 0), np.nan, x)
    for _step in range(_REMAINDER_STEPS):
        quotient = _leading_bits(ops.floor(rest / y + 0.5))
        # An infinite divisor leaves all of the dividend.
        rest = ops.where(ops.equal(quotient, 0), rest, _rest(rest, quotient, y))
    return ops.where(ops.where(y < 0, rest > 0, rest < 0), rest + y, rest).to(dtype)
