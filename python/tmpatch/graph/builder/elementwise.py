"""Arithmetic, comparison and selection, with promotion and broadcasting.

Stock computes many unsigned ops as signed, so those go through a signed type here.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from tmpatch.graph import dim
from tmpatch.graph.builder import aten, broadcasting, creation
from tmpatch.graph.builder.tape import differentiable
from tmpatch.graph.builder.tensor import Operand, Tensor
from tmpatch.graph.dim import Dim, Size
from tmpatch.graph.dtype import BF16, BOOL, F32, I32, I64, SIGNED_BY_BITS, U64, DType, promote
from tmpatch.graph.spelling import spellable

_COMPARISONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "lt": (np.less, operator.lt),
    "le": (np.less_equal, operator.le),
    "gt": (np.greater, operator.gt),
    "ge": (np.greater_equal, operator.ge),
    "eq": (np.equal, dim.equal),
    "ne": (np.not_equal, lambda a, b: 1 - dim.equal(a, b)),
}
_SIZES = (int, Dim)
_MAY_WRAP = ("add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor", "abs")

# The longest tensor that stock takes for a list of sizes.
_MOST_SIZES = 16


def holds_data(elements: np.ndarray) -> bool:
    return any(isinstance(x, Dim) and dim.is_data(x) for x in elements.flat)


def promoted(*operands: Operand) -> list[Tensor]:
    """The operands in one type. A Python number or a Dim takes the tensors' type where it is of their kind."""
    dtypes = [x.dtype.storage for x in operands if isinstance(x, Tensor)]
    numbers = [x for x in operands if not isinstance(x, Tensor | bool)]
    dtype = functools.reduce(promote, dtypes, BOOL)
    if not dtype.is_float and any(isinstance(x, float | np.floating) for x in numbers):
        dtype = F32
    elif dtype is BOOL and numbers:
        dtype = I64
    return [creation.as_tensor(x, dtype) for x in operands]


@differentiable
@spellable
def pointwise(
    name: str,
    operands: list[Tensor],
    concrete: Callable[..., Any],
    symbolic: Callable[..., Any] | None = None,
    dtype: DType | None = None,
    extra: tuple[Any, ...] = (),
) -> Tensor:
    """An aten op, or its value now: `concrete` computes on arrays, and `symbolic` on single Dims."""

    def compute(*arrays: np.ndarray) -> Any:
        if all(array.dtype != object for array in arrays):
            return concrete(*arrays)
        if symbolic is None or (name in _MAY_WRAP and any(map(holds_data, arrays))):
            return None
        if any(array.dtype.kind not in "Obiu" for array in arrays):  # A formula holds no fractions.
            return None
        result = np.empty(np.broadcast_shapes(*(array.shape for array in arrays)), object)
        for index, sizes in zip(np.ndindex(result.shape), np.broadcast(*arrays)):
            result[index] = symbolic(*(x if isinstance(x, Dim) else int(x) for x in sizes))
        return result

    shape = broadcasting.broadcast_shapes(*(x.shape for x in operands))
    dtype = dtype or operands[-1].dtype
    folded = creation.fold(compute, operands, shape, dtype)
    if folded is not None:
        return folded
    return aten.aten(
        name, *(broadcasting.stretch(x, shape) for x in operands), *extra, shape=shape, dtype=dtype
    )


def _arithmetic(name: str, a: Operand, b: Operand, function: Any, neutral: int, *extra: int) -> Tensor:
    x, y = promoted(a, b)
    if isinstance(b, int | float) and b == neutral:
        return x
    if x.dtype.is_unsigned:
        signed = SIGNED_BY_BITS[x.dtype.bits]
        return _arithmetic(name, x.to(signed), y.to(signed), function, neutral, *extra).to(x.dtype)
    return pointwise(name, [x, y], function, function, extra=extra)


def add(a: Operand, b: Operand) -> Tensor:
    return _arithmetic("add.Tensor", a, b, operator.add, 0, 1)


def subtract(a: Operand, b: Operand) -> Tensor:
    return _arithmetic("sub.Tensor", a, b, operator.sub, 0, 1)


def multiply(a: Operand, b: Operand) -> Tensor:
    return _arithmetic("mul.Tensor", a, b, operator.mul, 1)


def shifted(x: Tensor, number: float) -> Tensor:
    """`x + number` for floats, in one op that needs no literal."""
    return pointwise("add.Scalar", [x], lambda a: a + number, extra=(float(number), 1)) if number else x


def weighted_sum(a: Tensor, a_weight: float, b: Tensor, b_weight: float) -> Tensor:
    """`a * a_weight + b * b_weight` for floats, in two ops that need no literal."""
    x, y = promoted(a, b)
    x = pointwise("mul.Scalar", [x], lambda a: a * a_weight, extra=(float(a_weight),))
    return pointwise("add.Tensor", [x, y], lambda a, b: a + b * b_weight, extra=(float(b_weight),))


def add_product(term: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`term + a * b` for floats, in one op. The product is rounded."""
    return pointwise("addcmul", promoted(term, a, b), lambda term, a, b: term + a * b, extra=(1,))


def divide(a: Operand, b: Operand) -> Tensor:
    """True division for floats, and division towards zero for integers."""
    x, y = promoted(a, b)
    if isinstance(b, int | float) and b == 1:
        return x
    if x.dtype.is_float:
        return pointwise("div.Tensor", [x, y], np.divide)
    if x.dtype is U64:
        # Halve to get below 2^63, divide, double, and add the 1 that may have been lost.
        estimate = ((x >> 1).to(I64) / y.to(I64)).to(U64) << 1
        estimate = where(y.to(I64) < 0, 0, estimate)
        return estimate + (x - estimate * y >= y).to(U64)
    if x.dtype not in (I32, I64):
        wide = I64 if x.dtype.bits == 32 else I32
        return (x.to(wide) / y.to(wide)).to(x.dtype)
    if x.known is not None and y.known is not None:
        return _quotient(x, y)
    # The processor traps on a zero divisor, and on the lowest integer divided by -1.
    minus_one = equal(y, -1)
    divisor = where(minus_one | equal(y, 0), 1, y)
    quotient = _quotient(x, divisor)
    if quotient.is_static and quotient.size <= _MOST_SIZES:
        # If the quotient turns out to be a size, stock computes it on scalars, and there rounds down.
        quotient = quotient + _wrong_sign(x - quotient * divisor, x).to(x.dtype)
    return where(minus_one, -x, quotient)


def _quotient(x: Tensor, y: Tensor) -> Tensor:
    def of_sizes(a: Size, b: Size) -> Size:
        if isinstance(b, int) and b > 0 and dim.bounds(a)[0] > -b:
            return dim.maximum(a // b, 0)  # such as (n - 1) / stride
        return dim.where(dim.less(a * b, 0), -(-a // b), a // b)

    return pointwise("div.Tensor", [x, y], lambda a, b: (a - np.fmod(a, b)) // b, of_sizes)


def floor_divide(a: Operand, b: Operand) -> Tensor:
    x, y = promoted(a, b)
    if x.dtype.is_float:
        return pointwise("floor", [x / y], np.floor)
    quotient = x / y
    return quotient - _wrong_sign(x - quotient * y, y).to(x.dtype)


def remainder(a: Operand, b: Operand) -> Tensor:
    """With the sign of the divisor, as Python's `%`."""
    x, y = promoted(a, b)
    if x.dtype.is_float:
        # Stock's shape refinement gives a remainder the shape of the dividend.
        x = broadcasting.broadcast_to(x, broadcasting.broadcast_shapes(x.shape, y.shape))
        return pointwise("remainder.Tensor", [x, y], np.remainder)
    if (
        x.known is not None
        and not (x.is_constant or holds_data(x.known))
        and _is_constant(y, lambda n: n > 0)
    ):
        return pointwise("remainder.Tensor", [x, y], np.remainder, operator.mod)
    rest = x - x / y * y
    return where(_wrong_sign(rest, y), rest + y, rest)


def _wrong_sign(rest: Tensor, divisor: Tensor) -> Tensor:
    return where(divisor < 0, rest > 0, rest < 0)


def negate(x: Tensor) -> Tensor:
    return pointwise("neg", [x], np.negative) if x.dtype.is_float else 0 - x


def absolute(x: Tensor) -> Tensor:
    return x if x.dtype.is_unsigned else pointwise("abs", [x], np.abs, lambda a: dim.maximum(a, -a))


def ordered(x: Tensor) -> Tensor:
    """A signed or float tensor whose elements compare as those of `x` do; `unordered` undoes it."""
    if x.dtype is U64:
        return x.to(I64) ^ int(I64.lowest)
    if x.dtype.is_unsigned or x.dtype is BOOL:
        return x.to(I64 if x.dtype.bits == 32 else I32)
    return x


def unordered(x: Tensor, dtype: DType) -> Tensor:
    return (x ^ int(I64.lowest) if dtype is U64 else x).to(dtype)


def compare(name: str, a: Operand, b: Operand) -> Tensor:
    x, y = map(ordered, promoted(a, b))
    if name == "eq" and x.dtype.is_float:
        return ~compare("ne", x, y)  # stock folds x == x to true, NaN or not
    return pointwise(f"{name}.Tensor", [x, y], *_COMPARISONS[name], dtype=BOOL)


@overload
def equal(a: Size, b: Size) -> Size: ...  # type: ignore[overload-overlap]
@overload
def equal(a: Operand, b: Operand) -> Tensor: ...
def equal(a: Operand, b: Operand) -> Tensor | Size:
    """Elementwise equality at run time: a bool tensor, or 0 or 1 for two sizes."""
    return dim.equal(a, b) if isinstance(a, _SIZES) and isinstance(b, _SIZES) else compare("eq", a, b)


def isnan(x: Tensor) -> Tensor:
    return compare("ne", x, x) if x.dtype.is_float else creation.full(x.shape, False, BOOL)


@overload
def where(condition: Size, a: Size, b: Size) -> Size: ...  # type: ignore[overload-overlap]
@overload
def where(condition: Operand, a: Operand, b: Operand) -> Tensor: ...
def where(condition: Operand, a: Operand, b: Operand) -> Tensor | Size:
    """`a` where the condition holds, else `b`: a tensor, or a size if all three are sizes."""
    if isinstance(condition, _SIZES) and isinstance(a, _SIZES) and isinstance(b, _SIZES):
        return dim.where(condition, a, b)
    return choose(creation.as_tensor(condition, BOOL), *promoted(a, b))


@differentiable
def choose(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    for choice, test in ((x, np.asarray), (y, np.logical_not)):
        if _is_constant(condition, test) or are_identical(x, y):
            return broadcasting.broadcast_to(
                choice, broadcasting.broadcast_shapes(condition.shape, x.shape, y.shape)
            )
    if x.dtype is BF16:  # LLVM rounds the choice by a call into a run-time library that may not be there.
        return where(condition, x.widen(), y.widen()).to(BF16)
    return pointwise("where.self", [condition, x, y], np.where, dim.where)


@overload
def maximum(a: Size, b: Size) -> Size: ...  # type: ignore[overload-overlap]
@overload
def maximum(a: Operand, b: Operand) -> Tensor: ...
def maximum(a: Operand, b: Operand) -> Tensor | Size:
    """The larger of two tensors, or of two sizes. NaN wins."""
    return dim.maximum(a, b) if isinstance(a, _SIZES) and isinstance(b, _SIZES) else extreme("maximum", a, b)


@overload
def minimum(a: Size, b: Size) -> Size: ...  # type: ignore[overload-overlap]
@overload
def minimum(a: Operand, b: Operand) -> Tensor: ...
def minimum(a: Operand, b: Operand) -> Tensor | Size:
    """The smaller of two tensors, or of two sizes. NaN wins."""
    return dim.minimum(a, b) if isinstance(a, _SIZES) and isinstance(b, _SIZES) else extreme("minimum", a, b)


@overload
def clip(x: Size, low: Size, high: Size) -> Size: ...  # type: ignore[overload-overlap]
@overload
def clip(x: Operand, low: Operand, high: Operand) -> Tensor: ...
def clip(x: Operand, low: Operand, high: Operand) -> Tensor | Size:
    if isinstance(x, _SIZES) and isinstance(low, _SIZES) and isinstance(high, _SIZES):
        return dim.minimum(dim.maximum(x, low), high)
    return clamp(x, low, high)


@differentiable
def clamp(x: Operand, low: Operand | None, high: Operand | None) -> Tensor:
    """As `clip`, where a bound may be lacking."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)  # type: ignore[return-value]


@differentiable
@spellable
def extreme(name: str, a: Operand, b: Operand) -> Tensor:
    x, y = promoted(a, b)
    if not x.dtype.is_float:
        result = pointwise(name, [ordered(x), ordered(y)], getattr(np, name), getattr(dim, name))
        return unordered(result, x.dtype)
    y_wins = y > x if name == "maximum" else y < x
    return where(y_wins | isnan(y), y, x)


def invert(x: Tensor) -> Tensor:
    if x.dtype is BOOL:
        return pointwise("logical_not", [x], np.logical_not, lambda a: 1 - a)
    return x ^ -1


def bitwise(name: str, a: Operand, b: Operand) -> Tensor:
    x, y = promoted(a, b)
    if x.dtype is BOOL:
        if name != "xor" and y.rank == 0 and _is_constant(y, lambda value: value == (name == "and")):
            return x
        of_sizes = {"and": operator.mul, "or": dim.maximum}.get(name)
        return pointwise(f"logical_{name}", [x, y], getattr(np, f"logical_{name}"), of_sizes)
    signed = SIGNED_BY_BITS[x.dtype.bits]
    operands = [x.to(signed), y.to(signed)]
    return pointwise(f"bitwise_{name}.Tensor", operands, getattr(np, f"bitwise_{name}")).to(x.dtype)


def shift_left(a: Operand, b: Operand) -> Tensor:
    """The count must be less than the type's width."""
    x, y = promoted(a, b)
    signed = SIGNED_BY_BITS[x.dtype.bits]
    return pointwise("bitwise_left_shift.Tensor", [x.to(signed), y.to(signed)], np.left_shift).to(x.dtype)


def shift_right(a: Operand, b: Operand) -> Tensor:
    """Shifts in the sign bit of a signed type. The count must be less than the type's width."""
    x, y = promoted(a, b)
    if x.dtype is U64:
        count = y.to(I64)
        return (x.to(I64) >> count & ~shift_left(-2, 63 - count)).to(U64)
    return pointwise("bitwise_right_shift.Tensor", [ordered(x), ordered(y)], np.right_shift).to(x.dtype)


def are_identical(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors are known to be one. Stock folds a choice between such two without broadcasting."""
    if a.shape != b.shape:
        return False
    if a.is_constant and b.is_constant:
        return a is b or a.load().tobytes() == b.load().tobytes()
    return a is b or (a.known is None and b.known is None and a.value is b.value)


def _is_constant(x: Tensor, test: Callable[[np.ndarray], Any]) -> bool:
    """Whether `x` is a small constant whose elements all pass the test."""
    known = x.known
    return known is not None and known.dtype != object and bool(np.all(test(known)))
