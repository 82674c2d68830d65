"""Tensors made from Python values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tmpatch.errors import InvalidModel, Unsupported
from tmpatch.ir import aten, dim, layout, trace
from tmpatch.ir.dim import Dim, Size
from tmpatch.ir.dtype import BOOL, F32, I64, STRING, DType
from tmpatch.ir.tensor import FOLD_LIMIT, Operand, Tensor, type_text
from tmpatch.ir.trace import Value

_SHORT_RANGE = 8


def constant(value: Any, dtype: DType | None = None) -> Tensor:
    """A tensor of an array, or of numbers and Dims. Python's floats are float32 unless `dtype` says more."""
    array = np.asarray(value)
    if array.dtype == object and any(isinstance(x, Dim) for x in array.flat):
        integer = dtype or I64
        return Tensor(array.shape, integer, lambda: _from_sizes(array, integer), array)
    if array.dtype == object and all(isinstance(x, int | np.integer | np.bool_) for x in array.flat):
        array = (
            np.array([int(x) % 2**64 for x in array.flat], np.uint64).astype(np.int64).reshape(array.shape)
        )
    if dtype is None:
        is_python = not isinstance(value, np.ndarray | np.generic)
        dtype = DType.from_numpy(array.dtype)
        dtype = (F32 if array.size else I64) if is_python and dtype.is_float else dtype
    if dtype is STRING:
        raise Unsupported("MLIR tensors cannot hold strings")
    with np.errstate(all="ignore"):
        array = array.astype(dtype.storage.numpy, copy=False)
    return Tensor(array.shape, dtype, lambda: literal(array, type_text(array.shape, dtype)), array, True)


def literal(attribute: Any, type: str) -> Value:
    return trace.record("torch.vtensor.literal", (), [type], {"value": attribute})[0]


def as_tensor(value: Operand, dtype: DType) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(dtype)
    return constant(value).to(dtype) if isinstance(value, Dim) else constant(value, dtype)


def full(shape: Sequence[Size], value: Operand, dtype: DType) -> Tensor:
    """A tensor filled with a number, a Dim or a tensor of one element."""
    if any(dim.bounds(size)[1] < 0 for size in shape):
        raise InvalidModel(f"the shape {list(shape)} has a negative size")
    if 0 not in shape:
        return layout.broadcast_to(as_tensor(value, dtype).reshape([]), shape)
    empty = constant(np.zeros([1 if isinstance(size, Dim) else size for size in shape]), dtype)
    if empty.shape == tuple(shape):
        return empty
    return aten.aten_results("broadcast_to", empty, list(shape), types=[(shape, dtype)])[0]


def arange(length: Size, dtype: DType = I64) -> Tensor:
    """0, 1, ..., length - 1."""
    if isinstance(length, int) and length <= _SHORT_RANGE:
        return constant(np.arange(length), dtype)
    return aten.aten("arange.start_step", 0, length, 1, 4, None, None, None, shape=[length], dtype=I64).to(
        dtype
    )


def iota(shape: Sequence[Size], axis: int, dtype: DType = I64) -> Tensor:
    """The index along `axis`, in a shape that broadcasts to `shape`."""
    axis %= len(shape)
    return arange(shape[axis], dtype).reshape([size if i == axis else 1 for i, size in enumerate(shape)])


def opaque(number: int) -> Tensor:
    """A number that stock's folders cannot see through, since they never fold a sum."""
    return aten.aten("sum.dim_IntList", constant([-1, number + 1]), [0], False, None, shape=[], dtype=I64)


def unfoldable(x: Tensor) -> Tensor:
    """Stock cannot return or yield an unsigned constant: it folds one into a signed literal."""
    if not (x.dtype.is_unsigned and x.is_constant):
        return x
    if 0 in x.shape:
        zero = opaque(0).to(x.dtype)
        return aten.aten_results("broadcast_to", zero, list(x.shape), types=[(x.shape, x.dtype)])[0]
    return (x + opaque(0).to(x.dtype.storage)).relabel(x.shape, x.dtype)


def fold(
    function: Callable[..., Any], operands: Sequence[Tensor], shape: Sequence[Size], dtype: DType
) -> Tensor | None:
    """Compute a small result now, if every operand's elements are known."""
    arrays = []
    for operand in operands:
        array = operand.known
        if array is None:
            return None
        arrays.append(array)
    if Dim in map(type, shape) or dim.product(shape) > FOLD_LIMIT:
        return None
    with np.errstate(all="ignore"):
        result = function(*arrays)
    return None if result is None else constant(np.asarray(result).reshape(tuple(shape)), dtype)


def _from_sizes(array: np.ndarray, dtype: DType) -> Value:
    elements = [
        aten.aten("prim.NumToTensor.Scalar", x, shape=[], dtype=I64)
        if isinstance(x, Dim)
        else constant(int(x))
        for x in array.flat
    ]
    whole = elements[0] if array.ndim == 0 else layout.stack(elements)
    whole = Tensor(whole.shape, I64, whole.value)  # With its elements, it would fold again.
    if array.ndim > 1:  # IREE would store each element by its place, and gets the extent of that store wrong.
        whole = (whole + opaque(0)).reshape(array.shape)
    return (whole > 0 if dtype is BOOL else whole.to(dtype)).value
