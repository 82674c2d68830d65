"""The tensor types at a function's boundary, in NumPy's terms."""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes
import numpy as np
from torch_mlir import ir

from tmpatch.errors import TmpatchError, Unsupported
from tmpatch.graph.declared import parse_type

_DTYPES = {
    "i1": np.bool_,
    **{f"{sign}i{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}


def dtype_of(tensor_type: ir.Type) -> np.dtype:
    """Linalg's integers have no sign, so unsigned ones come out as signed: see `compare.with_sign_of`."""
    if not isinstance(tensor_type, ir.RankedTensorType) or str(tensor_type.element_type) not in _DTYPES:
        raise Unsupported(f"cannot pass a {tensor_type} to or from compiled code")
    return np.dtype(_DTYPES[str(tensor_type.element_type)])


def _builtin(tensor_type: ir.Type) -> ir.Type:
    """The type that a tensor of the torch dialect is lowered to."""
    declared = parse_type(str(tensor_type))
    if not declared.is_tensor or declared.shape is None or declared.dtype is None:
        return tensor_type
    sizes = ["?" if size is None else str(size) for size in declared.shape]
    element = f"i{declared.dtype.bits}" if declared.dtype.is_integer else str(declared.dtype.mlir)
    return ir.Type.parse(f"tensor<{'x'.join([*sizes, element])}>", tensor_type.context)


class Signature:
    def __init__(self, function: ir.OpView) -> None:
        function_type = function.attributes["function_type"].value
        self._inputs, results = (
            list(map(_builtin, each)) for each in (function_type.inputs, function_type.results)
        )
        self.results: list[tuple[np.dtype, int]] = [(dtype_of(t), t.rank) for t in results]
        """Each result's element type and rank."""

    def arguments(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Contiguous copies of `inputs`. Compiled code trusts its types, so a misfit must stop here."""
        if len(self._inputs) != len(inputs):
            raise TmpatchError(f"the compiled function takes {len(self._inputs)} inputs, not {len(inputs)}")
        arguments = []
        for index, (tensor_type, given) in enumerate(zip(self._inputs, inputs)):
            array, dtype = np.array(given, order="C"), dtype_of(tensor_type)
            if array.dtype.kind == "u" and dtype.kind == "i" and array.itemsize == dtype.itemsize:
                array = array.view(dtype)
            sizes_fit = all(want < 0 or want == size for want, size in zip(tensor_type.shape, array.shape))
            if array.dtype != dtype or array.ndim != tensor_type.rank or not sizes_fit:
                raise TmpatchError(
                    f"input {index} is {np.asarray(given).dtype}{list(array.shape)}, "
                    f"but the compiled function takes {tensor_type}"
                )
            arguments.append(array)
        return arguments
