"""TOSA has no float64, nor has a TPU, so a node that the model gives none is computed without it.

Tables that the rule works out from constants, such as a Fourier transform's, are still rounded only at the end.
"""

from __future__ import annotations

import numpy as np

from tmpatch import DType, Function, Tensor, ops
from tmpatch.targets import Origin, plain, producer, rebuild, torch_code


def avoid_float64(function: Function) -> None:
    """Each op is built in float32 and then widened, and each user looks through that widening."""
    for call in function.calls():
        if all(x.dtype is not ops.F64 for x in (*call.tensors, *call.results)) or _needs_double(call.origin):
            continue
        if call.name == "aten.to.dtype":
            results = [_single(call.arguments[0]).to(_single_type(call.result.dtype))]
        else:
            results = rebuild(call, call.mapped(_single), _single_type)
        function.replace(call, [_as_type(new, old.dtype) for new, old in zip(results, call.results)])


def _needs_double(node: Origin) -> bool:
    """Also for integers that float32 would round."""
    data = node.inputs[0] if node.inputs else None
    if isinstance(data, Tensor) and not data.is_constant and data.dtype.is_integer and data.dtype.bits > 16:
        return True
    return any(getattr(x, "dtype", None) is ops.F64 for x in (*node.inputs, *node.results))


def _single(x: Tensor) -> Tensor:
    if x.dtype is not ops.F64:
        return x
    if x.is_constant:
        with np.errstate(over="ignore"):
            return ops.constant(x.load().astype(np.float32))
    call = producer(x)
    is_widened = call is not None and call.name == "aten.to.dtype" and call.arguments[0].dtype is ops.F32
    return call.arguments[0].relabel(x.shape, ops.F32) if call and is_widened else x.to(ops.F32)


def _single_type(dtype: DType) -> DType:
    return ops.F32 if dtype is ops.F64 else dtype


def _as_type(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is dtype:
        return x
    return plain("to.dtype", x, torch_code(dtype), False, False, None, shape=x.shape, dtype=dtype)
