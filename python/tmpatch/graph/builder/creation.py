"""Tensors made from Python values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tmpatch.errors import Unsupported
from tmpatch.graph import dim
from tmpatch.graph.builder import aten
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import FOLD_LIMIT, Operand, Tensor
from tmpatch.graph.dim import Dim, Shape, Size
from tmpatch.graph.dtype import BOOL, F32, I64, STRING, DType
from tmpatch.graph.spelling import spellable, target_option
from tmpatch.graph.trace import Value

_SHORT_RANGE = 8
_SMALL_FACTOR = 1 << 12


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
    return aten.from_array(array, dtype)


def as_tensor(value: Operand, dtype: DType) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(dtype)
    return constant(value).to(dtype) if isinstance(value, Dim) else constant(value, dtype)


def full(shape: Sequence[Size], value: Operand, dtype: DType) -> Tensor:
    """A tensor filled with a number, a Dim or a tensor of one element."""
    if 0 in shape:
        return aten.empty(shape, dtype)
    aten.require_sizes(shape)
    return repeated(as_tensor(value, dtype).reshape([]), tuple(shape))


@differentiable
def repeated(x: Tensor, shape: Shape) -> Tensor:
    """Broadcast along new axes and static 1s."""
    if x.shape == shape:
        return x
    folded = fold(lambda array: np.broadcast_to(array, shape), [x], shape, x.dtype)  # type: ignore[arg-type]
    if folded is not None:
        return folded
    x = unfoldable(x) if x.size == 1 else x
    x = x.reshape((1,) * (len(shape) - x.rank) + x.shape)
    if x.shape == shape:
        return x
    sizes = [-1 if isinstance(size, Dim) else wanted for size, wanted in zip(x.shape, shape)]
    return aten.aten("broadcast_to", x, sizes, shape=shape, dtype=x.dtype)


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


@spellable
def opaque(number: int) -> Tensor:
    """A number that stock's folders cannot see through, since they never fold a sum."""
    return aten.aten("sum.dim_IntList", unknown([-1, number + 1]), [0], False, None, shape=[], dtype=I64)


def unknown(value: Any) -> Tensor:
    """A literal that our own folders do not take for a constant."""
    x = constant(value)
    return Tensor(x.shape, x.dtype, x.value)


def unfoldable(x: Tensor) -> Tensor:
    """Stock cannot return or yield an unsigned constant: it folds one into a signed literal."""
    if not (x.dtype.is_unsigned and x.is_constant):
        return x
    if 0 in x.shape:
        zero = opaque(0).to(x.dtype)
        return aten.aten_results("broadcast_to", zero, list(x.shape), types=[(x.shape, x.dtype)])[0]
    return (x + opaque(0).to(x.dtype.storage)).relabel(x.shape, x.dtype)


def is_foldable(shape: Sequence[Size], *operands: Tensor) -> bool:
    """Whether these are constants, which like a result of this shape are within the target's `fold_limit`."""
    return all(x.is_constant for x in operands) and _are_within(target_option("fold_limit"), shape, operands)


def _are_within(limit: int, shape: Sequence[Size], operands: Sequence[Tensor]) -> bool:
    sizes = [dim.product(shape), *(x.size for x in operands)]
    return Dim not in map(type, shape) and all(isinstance(size, int) and size <= limit for size in sizes)


def fold(
    function: Callable[..., Any], operands: Sequence[Tensor], shape: Sequence[Size], dtype: DType
) -> Tensor | None:
    """Compute a small result now, if every operand's elements are known, if only as Dims."""
    if not all(x.is_constant or x.holds_sizes for x in operands):
        return None
    if not (_are_within(FOLD_LIMIT, shape, operands) or is_foldable(shape, *operands)):
        return None
    arrays = [x.load() for x in operands]
    with np.errstate(all="ignore"):
        result = function(*arrays)
    if result is None:
        return None
    result = np.asarray(result)
    if result.dtype == object and dtype is not I64 and not all(_fits(x, dtype) for x in result.flat):
        return None
    return constant(result.reshape(tuple(shape)), dtype)


def _fits(x: Any, dtype: DType) -> bool:
    """Formulas never wrap, so one stands for an element only if that cannot overflow. Sizes fit in 32 bits."""
    if not isinstance(x, Dim) or dtype is BOOL or (dtype.lowest <= x.low and x.high <= dtype.highest):
        return True
    is_plain = x.is_of_sizes and all(abs(c) <= _SMALL_FACTOR for atoms, c in x.terms.items() if atoms)
    return is_plain and dtype.kind == "signed" and dtype.bits == 32


def _from_sizes(array: np.ndarray, dtype: DType) -> Value:
    elements = [
        aten.aten("prim.NumToTensor.Scalar", x, shape=[], dtype=I64)
        if isinstance(x, Dim)
        else constant(int(x))
        for x in array.flat
    ]
    parts = [x.reshape([1]) for x in elements] if array.ndim else elements
    whole = parts[0] if len(parts) == 1 else aten.aten("cat", parts, 0, shape=[len(parts)], dtype=I64)
    whole = sizes_in_shape(whole, array.shape) if array.ndim > 1 else whole
    return (whole > 0 if dtype is BOOL else whole.to(dtype)).value


@spellable
def sizes_in_shape(vector: Tensor, shape: Shape) -> Tensor:
    """Reshape a vector that was put together from sizes."""
    return vector.reshape(shape)
