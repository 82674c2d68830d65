"""TOSA divides floats by multiplying with the reciprocal, so that 41 / 41 is just below 1.

That is good enough, unless the quotient is rounded to an integer or compared, however much later. Then it is
corrected by its exact remainder. A subnormal or huge divisor has no reciprocal, so it is scaled first.
"""

from __future__ import annotations

import numpy as np

from tmpatch import Call, Function, Tensor, ops
from tmpatch.targets import plain, rebuild
from tmpatch_passes.lib.windows import by_axis
from tmpatch_passes.targets.dataflow.spellings.constants import is_filled_with
from tmpatch_passes.targets.tosa.exact_arithmetic import exact_rest, leading_bits

_ROUNDINGS = ("aten.floor", "aten.ceil", "aten.round")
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
_NODES_THAT_DIVIDE = ("onnx.ReduceMean", "onnx.AveragePool", "onnx.GlobalAveragePool")


def divide_exactly(function: Function) -> None:
    function.expand({call for call in _before_jumps(function) if call.name in _NODES_THAT_DIVIDE})
    pools = {call for call in _before_jumps(function) if call.name.startswith("aten.avg_pool")}
    for call in function.calls() if pools else ():
        if call in pools:
            x, kernel, strides, *_ = call.arguments
            sums = by_axis(x.widen(), kernel, strides, [1] * len(kernel), Tensor.sum)
            function.replace(call, (sums / ops.product(kernel)).to(x.dtype))
    sensitive = _before_jumps(function)
    for call in function.calls():
        if call.name != "aten.div.Tensor" or not call.result.dtype.is_float:
            continue
        operands = _in_range(*call.tensors)
        if call in sensitive and _is_rough(call.tensors[1]):
            function.replace(call, _exact(*operands, call.result))
        elif operands[1] is not call.tensors[1]:
            function.replace(call, rebuild(call, operands))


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


def _in_range(dividend: Tensor, divisor: Tensor) -> tuple[Tensor, Tensor]:
    """Both times a power of two. Where the dividend overflows or vanishes by that, so does the quotient."""
    large = 2.0 ** (np.finfo(divisor.dtype.numpy).maxexp // 2)
    is_moderate = is_filled_with(divisor, lambda y: (abs(y) <= large) & (abs(y) >= 1 / large))
    if is_moderate or is_filled_with(dividend, lambda x: x == 1):
        return dividend, divisor
    size = abs(divisor)
    factor = ops.where(
        size > large, 1 / large, ops.where(size < 1 / large, ops.constant(large, size.dtype), 1.0)
    )
    return dividend * factor, divisor * factor


def _is_rough(divisor: Tensor) -> bool:
    return not (divisor.is_constant and (abs(np.frexp(divisor.load())[0]) == 0.5).all())


def _exact(dividend: Tensor, divisor: Tensor, like: Tensor) -> Tensor:
    rough = plain("div.Tensor", dividend, divisor, shape=like.shape, dtype=like.dtype)
    leading = leading_bits(rough)
    rest = exact_rest(dividend, leading, divisor)
    better = leading + plain("div.Tensor", rest, divisor, shape=rest.shape, dtype=rest.dtype)
    return ops.with_shape(ops.where(abs(better) < np.inf, better, rough), like.shape)
