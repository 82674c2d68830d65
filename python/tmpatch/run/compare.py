"""Compare outputs with expected values, within a tolerance that suits their type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tolerance:
    """A float is right within `atol + rtol * |expected|`. Integers and booleans must be equal."""

    rtol: float
    atol: float


DEFAULT_TOLERANCE = Tolerance(rtol=1e-3, atol=1e-5)
# Four units in the last place: an oracle may round after each step where we round once.
_NARROW_FLOORS = {"float16": Tolerance(2.0**-8, 2.0**-10), "bfloat16": Tolerance(2.0**-5, 2.0**-7)}


@dataclass(frozen=True)
class Comparison:
    """One output against its expected value. The errors are None if the types or shapes differ."""

    name: str
    type: str
    max_abs_error: float | None
    max_rel_error: float | None
    mismatch: str
    """What is wrong, or empty."""
    tolerance: Tolerance | None = None
    """None if the values had to be equal."""


def tolerance_for(dtype: np.dtype, asked: Tolerance | None = None) -> Tolerance:
    """`asked`, or the default, but never finer than the type can hold."""
    asked = asked or DEFAULT_TOLERANCE
    floor = _NARROW_FLOORS.get(dtype.name, asked)
    return Tolerance(max(asked.rtol, floor.rtol), max(asked.atol, floor.atol))


def with_sign_of(got: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Give a signless integer result the sign that the model declares."""
    unsigned = dtype.kind == "u" and got.dtype.kind == "i" and got.itemsize == dtype.itemsize
    return got.view(dtype) if unsigned else got


def compare(
    got: np.ndarray,
    expected: np.ndarray,
    tolerance: Tolerance | None = None,
    name: str = "",
    *,
    slack: np.ndarray | None = None,
) -> Comparison:
    """NaN equals NaN, and an infinity equals only itself.

    `slack` is an `atol` for each element, where it is above the tolerance's. It holds for integers too.
    """
    expected = np.asarray(expected)
    got = with_sign_of(np.asarray(got), expected.dtype)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return Comparison(
            name, _spell(expected), None, None, f"got {_spell(got)}, expected {_spell(expected)}"
        )
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    exact = expected.dtype.kind == "b" or "int" in expected.dtype.name
    allowed = None if exact else tolerance_for(expected.dtype, tolerance)
    if slack is not None:
        allowed = allowed or Tolerance(0, 0)
    with np.errstate(all="ignore"):
        ours, theirs = got.astype(wide).ravel(), expected.astype(wide).ravel()
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        error = np.where(same, 0.0, np.abs(ours - theirs))
        error[np.isnan(error)] = np.inf
        relative = np.where(np.isinf(error), np.inf, error / np.abs(theirs))[~same & (theirs != 0)]
        if allowed is None:
            right = (got == expected).ravel()
        else:
            atol = np.maximum(allowed.atol, 0 if slack is None else np.broadcast_to(slack, got.shape).ravel())
            right = same | (np.isfinite(error) & (error <= atol + allowed.rtol * np.abs(theirs)))
            allowed = Tolerance(allowed.rtol, float(np.max(atol, initial=allowed.atol)))
    mismatch = ""
    if not right.all():
        worst = int(np.argmax(np.where(right, -1.0, error)))
        index = [int(i) for i in np.unravel_index(worst, got.shape)]
        mismatch = (
            f"{right.size - int(right.sum())} of {right.size} values differ; "
            f"at {index} got {got.ravel()[worst]}, expected {expected.ravel()[worst]}"
        )
    return Comparison(
        name, _spell(expected), float(error.max(initial=0)), float(relative.max(initial=0)), mismatch, allowed
    )


def first_mismatch(
    got: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: Tolerance | None = None
) -> str | None:
    """What is wrong with the first wrong output, or None if all are right."""
    if len(got) != len(expected):
        return f"got {len(got)} outputs, expected {len(expected)}"
    for index, (ours, theirs) in enumerate(zip(got, expected)):
        if mismatch := compare(ours, theirs, tolerance).mismatch:
            return f"output {index}: {mismatch}"
    return None


def _spell(array: np.ndarray) -> str:
    return f"{array.dtype}[{','.join(map(str, array.shape))}]"
