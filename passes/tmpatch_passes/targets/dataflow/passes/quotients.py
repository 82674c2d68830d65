"""TOSA and XLA multiply by a reciprocal in place of dividing. These are the quotients where that shows."""

from __future__ import annotations

import numpy as np

from tmpatch import Call, DType, Function, Tensor, ops
from tmpatch_passes.lib.windows import by_axis
from tmpatch_passes.targets.dataflow.spellings.constants import is_filled_with

_ROUNDINGS = (
    "aten.floor",
    "aten.ceil",
    "aten.round",
    "aten.remainder.Tensor",
    "onnx.Floor",
    "onnx.Ceil",
    "onnx.Round",
)
# These compare only to choose between formulas that agree where they meet.
_CONTINUOUS = {
    *(
        "Relu",
        "LeakyRelu",
        "PRelu",
        "Elu",
        "Selu",
        "Celu",
        "Gelu",
        "Softplus",
        "Mish",
        "HardSigmoid",
        "HardSwish",
    ),
    *("Clip", "Max", "Min", "Erf", "Sqrt", "Softmax", "LogSoftmax"),
}
_NODES_THAT_DIVIDE = ("onnx.Div", "onnx.ReduceMean", "onnx.AveragePool", "onnx.GlobalAveragePool")


def expose_sensitive_quotients(function: Function) -> set[Call]:
    """The divisions of floats whose last bit matters. Those within means and pools become ops of their own."""
    function.expand({call for call in _before_jumps(function) if call.name in _NODES_THAT_DIVIDE})
    pools = {call for call in _before_jumps(function) if call.name.startswith("aten.avg_pool")}
    for call in function.calls() if pools else ():
        if call in pools:
            x, kernel, strides, *_ = call.arguments
            sums = by_axis(x.widen(), kernel, strides, [1] * len(kernel), Tensor.sum)
            function.replace(call, (sums / ops.product(kernel)).to(x.dtype))
    return {call for call in _before_jumps(function) if is_division(call) and _is_rough(call.tensors[1])}


def is_division(call: Call) -> bool:
    return call.name == "aten.div.Tensor" and call.result.dtype.is_float


def large(dtype: DType) -> float:
    """A power of two that is about the root of the largest number."""
    return float(2.0 ** (np.finfo(dtype.accumulator.numpy).maxexp // 2))


def is_moderate(divisor: Tensor) -> bool:
    """Whether its reciprocal is known to be far from overflowing and from vanishing."""
    most = np.float64(large(divisor.dtype))
    return is_filled_with(divisor, lambda y: (abs(y) <= most) & (abs(y) >= 1 / most))


def _before_jumps(function: Function) -> set[Call]:
    """The ops whose last bit can become a whole step."""

    def jumps(call: Call) -> bool:
        is_test_for_nan = len(call.tensors) == 2 and call.tensors[0].value is call.tensors[1].value
        if call.origin.op in _CONTINUOUS or is_test_for_nan:
            return False
        return call.name in _ROUNDINGS or any(
            not y.dtype.is_float and function.users(y) for y in call.results
        )

    return function.upstream(
        x for call in list(function.calls()) if jumps(call) for x in call.tensors if x.dtype.is_float
    )


def _is_rough(divisor: Tensor) -> bool:
    return not (divisor.is_constant and (abs(np.frexp(divisor.load())[0]) == 0.5).all())
