"""A true bit cast. The torch dialect has none that stock lowers, and arithmetic cannot tell one NaN from another."""

from __future__ import annotations

from tmpatch import DType, NotApplicable, Tensor, ops
from tmpatch.targets import SIGNED_BY_BITS, record, type_text
from tmpatch_passes.targets.iree_cpu.kernels.language import element_type
from tmpatch_passes.targets.iree_cpu.target import iree_cpu


@iree_cpu.spells("onnx.BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = DType.from_onnx(to)
    has_floats = x.dtype is not dtype and (x.dtype.is_float or dtype.is_float)
    if not has_floats or x.dtype.bits != dtype.bits or dtype.bits < 16 or 0 in x.shape:
        raise NotApplicable
    if x.is_constant:
        return ops.constant(x.numpy().view(dtype.numpy))
    source, result = (each if each.is_float else SIGNED_BY_BITS[each.bits] for each in (x.dtype, dtype))
    sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in x.shape)
    value = record(
        "torch_c.to_builtin_tensor", [x.to(source).value], [f"tensor<{sizes}{element_type(source)}>"]
    )
    value = record("arith.bitcast", value, [f"tensor<{sizes}{element_type(result)}>"])
    value = record("torch_c.from_builtin_tensor", value, [type_text(x.shape, result)])
    return Tensor(x.shape, result, value[0]).to(dtype)
