"""What stock gets right and wrong of the ops in `standard/arithmetic.py`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.common import broadcasts_statically
from tmpatch_passes.targets.linalg.target import linalg

_STRETCH = "stock does not broadcast a dynamic dim that turns out to be 1"


def _stretching(op: str) -> str:
    return f"(float[n1] a = {{2}}, float[3] b) => (float[3] y) {{ y = {op}(a, b) }}"


def _divides_right(a: Tensor, b: Tensor) -> bool:
    """Where a short tensor of integers turns out to be a size, stock rounds it as if nothing were negative."""
    may_be_sizes = a.dtype in (ops.I32, ops.I64) and all(x.is_static and x.size <= 16 for x in (a, b))
    is_plain = not may_be_sizes or (_is_natural(a) and _is_natural(b))
    return broadcasts_statically(a, b) and not a.dtype.is_unsigned and is_plain


def _is_natural(x: Tensor) -> bool:
    return x.known is not None and all((n < 0) is False for n in x.known.reshape(-1).tolist())


def _combines_right(inputs: tuple[Tensor, ...]) -> bool:
    """Stock gives each partial result the type of the last."""
    return broadcasts_statically(*inputs) if len(inputs) == 2 else len({x.shape for x in inputs}) == 1


def _may_hold_nan(x: Tensor) -> bool:
    return x.dtype.is_float and not (x.is_constant and not np.isnan(x.numpy()).any())


@linalg.converts("Add", "Sub", "Mul", versions=(7, 13, 14))
def add(a: Tensor, b: Tensor) -> bool:
    return broadcasts_statically(a, b)


linalg.fault("Add", _STRETCH, witness=_stretching("Add"), rule="add")
linalg.fault("Sub", _STRETCH, witness=_stretching("Sub"), rule="sub")
linalg.fault("Mul", _STRETCH, witness=_stretching("Mul"), rule="mul")


@linalg.converts("Div", versions=(7, 13, 14))
def div(a: Tensor, b: Tensor) -> bool:
    return _divides_right(a, b)


linalg.fault(
    "Div",
    "stock divides unsigned integers as signed, and rounds a negative quotient down in a size",
    witness="(uint8[2] a = {200, 9}, uint8[2] b = {3, 2}) => (uint8[2] y) { y = Div(a, b) }",
    rule="div",
)


@linalg.converts("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int, results: Sequence[Tensor]) -> bool:
    # Stock's shape refinement gives a remainder the shape of the dividend.
    has_right_shape = a.shape == results[0].shape or (a.is_static and b.is_static)
    return _divides_right(a, b) and not (fmod and a.dtype.is_float) and has_right_shape


linalg.fault(
    "Mod",
    "stock takes unsigned integers as signed, mis-signs a remainder in a size, and loses a float's with fmod=1",
    witness="(uint8[2] a = {200, 9}, uint8[2] b = {7, 2}) => (uint8[2] y) { y = Mod(a, b) }",
    opset=13,
)


@linalg.converts("Pow", versions=(7, 12, 13, 15))
def power(x: Tensor, exponent: Tensor) -> bool:
    promotes_right = not x.dtype.is_half and (exponent.dtype.kind == "signed" or exponent.dtype.is_half)
    return (
        x.dtype.is_float
        and broadcasts_statically(x, exponent)
        and (exponent.dtype is x.dtype or promotes_right)
    )


linalg.fault(
    "Pow",
    "stock rounds integer powers that it computes in floats, and takes unsigned exponents as signed",
    witness="(float[1] x = {1.01}, uint8[1] e = {200}) => (float[1] y) { y = Pow(x, e) }",
    rule="power",
)


@linalg.converts("Max", "Min")
def extreme(*inputs: Tensor) -> bool:
    """Stock keeps a NaN only in the last operand."""
    return _combines_right(inputs) and not any(map(_may_hold_nan, inputs[:-1]))


linalg.fault(
    "Max",
    "stock drops a NaN in any operand but the last",
    witness="(float[2] a = {nan, 1}, float[2] b = {1, nan}) => (float[2] y) { y = Max(a, b) }",
)
linalg.fault(
    "Min",
    "stock drops a NaN in any operand but the last",
    witness="(float[2] a = {nan, 1}, float[2] b = {1, nan}) => (float[2] y) { y = Min(a, b) }",
)


@linalg.converts("Sum")
def total(*inputs: Tensor) -> bool:
    return _combines_right(inputs) and (len(inputs) <= 2 or not inputs[0].dtype.is_half)


linalg.fault("Sum", _STRETCH, witness=_stretching("Sum"))


@linalg.converts("Mean")
def mean(*inputs: Tensor) -> bool:
    return _combines_right(inputs) and not inputs[0].dtype.is_half


linalg.fault("Mean", _STRETCH, witness=_stretching("Mean"))


@linalg.converts("Clip", versions=(11, 12, 13))
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> bool:
    bounds = [bound for bound in (low, high) if bound is not None]
    return not bounds or (x.dtype.kind == "signed" and all(bound.rank == 0 for bound in bounds))


linalg.fault(
    "Clip",
    "stock clips NaN to a bound, and takes unsigned integers as signed",
    witness="(uint8[2] x = {200, 9}, uint8 low = {100}) => (uint8[2] y) { y = Clip(x, low) }",
    rule="clip",
)
linalg.fault(
    "Clip",
    "stock crashes where only one bound is given",
    witness="(float[4] x) => (float[4] y) { y = Clip<max=0.5>(x) }",
    rule="clip_by_attributes",
)
