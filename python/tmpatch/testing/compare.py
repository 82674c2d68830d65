"""Compare outputs with expected values, within a tolerance that suits their type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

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
    """One output against its expected value. The errors are None for strings, or if the types or shapes differ."""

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
    got: Any,
    expected: Any,
    tolerance: Tolerance | None = None,
    name: str = "",
    *,
    slack: np.ndarray | None = None,
) -> Comparison:
    """NaN equals NaN, and an infinity equals only itself. A sequence is a list, and an empty optional is None.

    `slack` is an `atol` for each element, where it is above the tolerance's. It holds for integers too.
    """
    if _is_container(got) or _is_container(expected):
        ours, theirs = _layout(got), _layout(expected)
        label = "sequence" if isinstance(expected, list) else _describe(theirs)
        if ours != theirs:
            return Comparison(name, label, None, None, f"got {_describe(ours)}, expected {_describe(theirs)}")
        return replace(compare(elements(got), elements(expected), tolerance, name, slack=slack), type=label)
    expected = np.asarray(expected)
    got = with_sign_of(np.asarray(got), expected.dtype)
    if expected.dtype.kind in "OU" and got.dtype.kind in "OU" and got.shape == expected.shape:
        return Comparison(name, _spell(expected), None, None, _mismatch(got != expected, 1, got, expected))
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
            right = (
                same | np.isinf(atol) | (np.isfinite(error) & (error <= atol + allowed.rtol * np.abs(theirs)))
            )
            allowed = Tolerance(allowed.rtol, float(np.max(atol, initial=allowed.atol)))
    mismatch = _mismatch(~right, error, got, expected)
    return Comparison(
        name, _spell(expected), float(error.max(initial=0)), float(relative.max(initial=0)), mismatch, allowed
    )


def first_mismatch(
    got: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    tolerance: Tolerance | None = None,
    slack: Sequence[np.ndarray] | None = None,
) -> str | None:
    """What is wrong with the first wrong output, or None if all are right."""
    if len(got) != len(expected):
        return f"got {len(got)} outputs, expected {len(expected)}"
    for index, (ours, theirs) in enumerate(zip(got, expected)):
        if mismatch := compare(ours, theirs, tolerance, slack=slack[index] if slack else None).mismatch:
            return f"output {index}: {mismatch}"
    return None


def elements(value: Any) -> np.ndarray:
    """Those of a sequence's tensors end to end, or a row for each of its maps. A tensor stays as it is."""
    if not _is_container(value):
        return np.asarray(value)
    if value and isinstance(value[0], dict):
        return np.array([[each[key] for key in sorted(each)] for each in value], np.float32)
    return np.concatenate([np.ravel(each) for each in value]) if value else np.zeros(0, np.float32)


def _is_container(value: Any) -> bool:
    return value is None or isinstance(value, list)


def _layout(value: Any) -> list[str] | str:
    """All of a value but its numbers."""
    if isinstance(value, list):
        return [f"map of {sorted(x)}" if isinstance(x, dict) else _spell(np.asarray(x)) for x in value]
    return "empty optional" if value is None else _spell(np.asarray(value))


def _describe(layout: list[str] | str) -> str:
    if isinstance(layout, str):
        return layout
    return f"a sequence of {len(layout)}: [{', '.join([*layout[:4], *['...'] * (len(layout) > 4)])}]"


def _mismatch(is_wrong: np.ndarray, error: np.ndarray | int, got: np.ndarray, expected: np.ndarray) -> str:
    is_wrong = np.ravel(is_wrong)
    if not is_wrong.any():
        return ""
    worst = int(np.argmax(np.where(is_wrong, error, -1.0)))
    index = [int(i) for i in np.unravel_index(worst, got.shape)]
    return (
        f"{int(is_wrong.sum())} of {is_wrong.size} values differ; "
        f"at {index} got {got.ravel()[worst]}, expected {expected.ravel()[worst]}"
    )


def _spell(array: np.ndarray) -> str:
    element = "string" if array.dtype.kind in "OU" else array.dtype
    return f"{element}[{','.join(map(str, array.shape))}]"
