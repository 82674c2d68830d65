"""How far an oracle differs from itself when the last bits of the inputs and weights change."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx

from tmpatch.diagnose.datasets import Feeds
from tmpatch.errors import TmpatchError
from tmpatch.graph.arrays import from_array, to_array
from tmpatch.importer.held_weights import FEWEST_HELD
from tmpatch.testing.compare import Comparison, elements

Ask = Callable[[onnx.ModelProto, Feeds], list[np.ndarray]]

_DRAWS = 6
"""At most. One draw may move an output ten times as far as the next."""
_RELATIVE_STEPS = {"float64": 2.0**-49, "float32": 2.0**-20, "float16": 2.0**-10, "bfloat16": 2.0**-7}
"""As much as a few ops round. A narrow type moves by its last bit."""
_TIE_BREAKING = 2.0**-13
"""Where a model rounds coarsely, the step that surely moves some value over a tie."""
_WEIGHTS = range(33, FEWEST_HELD)
"""By their number of elements. Smaller ones are settings, such as an exponent, and larger ones take long."""
_MARGIN = 4


class Asked(NamedTuple):
    """A model as the oracle gets it, and the inputs that it takes beside a run's own."""

    model: onnx.ModelProto
    constants: Feeds


class Shaken:
    """The oracle's answers to models and inputs that differ only as rounding does."""

    def __init__(self, asked: Asked, ask: Ask | None, rounds_coarsely: bool) -> None:
        self._least_step = _TIE_BREAKING if rounds_coarsely else 0.0
        (self._model, self._constants), self._ask = asked, ask
        self._answers: dict[tuple[int, int], list[np.ndarray]] = {}

    def answers(self, position: int, feeds: Feeds) -> Iterator[list[np.ndarray]]:
        """`position` tells these feeds from the others."""
        for draw in range(_DRAWS):
            if self._ask and (position, draw) not in self._answers:
                shake = functools.partial(_shaken, np.random.default_rng(draw), self._least_step)
                shaken = {name: shake(value) for name, value in feeds.items()} | self._constants
                with contextlib.suppress(TmpatchError):
                    self._answers[position, draw] = self._ask(_shaken_model(self._model, shake), shaken)
            if (position, draw) in self._answers:
                yield self._answers[position, draw]


def within_spread(got: Any, want: Any, others: Iterable[Any], compare: Callable[[Any], Comparison]) -> bool:
    """Whether one of the oracle's `others` is about as far from `want` as `got` is, in about as many places."""
    ours = compare(got)
    for other in others:
        theirs = compare(other)
        if not (theirs.mismatch or compare(_magnified(other, want)).mismatch):
            continue
        if theirs.mismatch and theirs.max_abs_error is None:  # Even the shape hangs on rounding.
            return True
        if ours.max_abs_error is not None and elements(want).dtype.kind not in "OU":
            (errors, lost), (spread, unsteady) = _errors(got, want), _errors(other, want)
            if (unsteady | ~lost).all() and all(
                measure(errors) <= _MARGIN * measure(spread) for measure in (np.max, _mean_root)
            ):
                return True
    return False


def _magnified(other: Any, want: Any) -> Any:
    """An oracle that is just inside the tolerance explains a result that is just outside."""
    if not isinstance(other, np.ndarray) or other.dtype.name not in ("float32", "float64"):
        return other
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(want), want + _MARGIN * (other - want), other)


def has_lost_numbers(got: Any, want: Any) -> bool:
    """Whether a NaN or an infinity is on one side only."""
    are_alike = elements(got).shape == elements(want).shape and elements(want).dtype.kind not in "OU"
    return are_alike and bool(_errors(got, want)[1].any())


def _errors(got: Any, want: Any) -> tuple[np.ndarray, np.ndarray]:
    """The finite ones, and where a NaN or an infinity is on one side only."""
    a, b = (elements(each).astype(np.complex128) for each in (got, want))
    with np.errstate(all="ignore"):
        errors = np.where((a == b) | np.isnan(a) & np.isnan(b), 0, np.abs(a - b))
    return np.where(np.isfinite(errors), errors, 0), ~np.isfinite(errors)


def _mean_root(errors: np.ndarray) -> float:
    """One huge error, as beside a pole, counts for little in it."""
    return float(np.sqrt(errors).mean())


def _shaken(random: np.random.Generator, least_step: float, value: Any) -> Any:
    """Whole numbers stay, since they may be counts."""
    if not isinstance(value, np.ndarray) or value.dtype.name not in _RELATIVE_STEPS:
        return value
    wide = value.astype(np.float64)
    factors = 1 + max(least_step, _RELATIVE_STEPS[value.dtype.name]) * random.uniform(-1, 1, value.shape)
    return np.asarray(np.where(wide == np.round(wide), wide, wide * factors)).astype(value.dtype)


def _shaken_model(model: onnx.ModelProto, shake: Callable[[Any], Any]) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    constants = [each.t for node in copy.graph.node if node.op_type == "Constant" for each in node.attribute]
    for tensor in (*copy.graph.initializer, *constants):
        if math.prod(tensor.dims) in _WEIGHTS and (array := to_array(tensor)).dtype.name in _RELATIVE_STEPS:
            tensor.CopyFrom(from_array(shake(array), tensor.name))
    return copy
