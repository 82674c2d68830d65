"""XLA multiplies by the reciprocal of a divisor that is constant or broadcast, so that 41 / 41 is just below 1.

Where that last bit matters, or the reciprocal may vanish, the divisor is made to depend on the dividend.
"""

from __future__ import annotations

from tmpatch import Call, Function, ops
from tmpatch.targets import producer, rebuild
from tmpatch_passes.targets.dataflow.passes.quotients import (
    expose_sensitive_quotients,
    is_division,
    is_moderate,
)

_REPEATS = ("aten.broadcast_to", "onnx.Expand", "onnx.Tile")
_ROOTS = ("aten.sqrt", "onnx.Sqrt")


def keep_divisions(function: Function) -> None:
    function.expand({call for call in function.calls() if call.name == "onnx.Div" and _may_vanish(call)})
    sensitive = expose_sensitive_quotients(function)
    for call in function.calls():
        if call in sensitive or (is_division(call) and call.origin.op == "Div" and _may_vanish(call)):
            dividend, divisor = call.tensors
            total = dividend + divisor  # Where this is NaN, so is the quotient.
            function.replace(call, rebuild(call, [dividend, ops.where(ops.isnan(total), total, divisor)]))


def _may_vanish(call: Call) -> bool:
    divisor = call.tensors[1]
    source = each.name if (each := producer(divisor)) else ""
    is_inverted = divisor.is_constant or divisor.shape != call.result.shape or source in _REPEATS
    return is_inverted and source not in _ROOTS and not is_moderate(divisor)
