"""The random ops and Dropout.

No oracle has our numbers, so the model's outputs are facts that hold for any fair draw.
"""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from tmpatch.testing import FLOATS, Draw, Value, recipe, type_code

_SAMPLE = 3000

_DEVIATIONS = 7


@recipe("Dropout")
def dropout(d: Draw) -> None:
    if (d.has("is_test") or d.has("training_mode")) and d.chance(0.4):
        training_dropout(d)
        return
    x = d.awkward(d.shape(), d.dtype())
    training = d.version >= 12 and d.chance(0.3)
    ratio = np.array(0 if training else 0.25, d.dtype(1) if d.version >= 12 else np.float32)
    # Before opset 12, the spec does not say what the mask holds in inference.
    d.results(
        x,
        outputs=[True, d.version >= 12 and d.chance()],
        is_test=1,
        ratio=ratio if training else d.maybe(ratio),
        training_mode=np.array(True) if training else d.maybe(np.array(False)),
    )
    if d.version < 7:
        d.expect(x)


class _Facts:
    """Adds the nodes that check a draw, in float64, and keeps the answer that they must give."""

    def __init__(self, d: Draw) -> None:
        self._d = d
        self._expected: list[Any] = []

    def apply(self, op: str, *operands: Any, **attributes: Any) -> Value:
        values = [x if isinstance(x, Value) else self._d.constant(x) for x in operands]
        return self._d.node(*values, op=op, broadcast=1, **attributes)

    def real(self, x: Value) -> Value:
        return self.apply("Cast", x, to=type_code(np.float64) if self._d.opset >= 6 else "DOUBLE")

    def has_type(self, x: Value, shape: list[int], dtype: np.dtype) -> None:
        """It is also finite, and the same for each of its users."""
        self.apply("Xor" if dtype.kind == "b" else "Sub", x, x)
        self._expect(np.zeros(shape, dtype))

    def is_near(self, x: Value, centre: Any, margin: Any, shape: list[int]) -> None:
        self.apply("Less", self.apply("Abs", self.apply("Sub", x, centre)), margin)
        self._expect(np.ones(shape, bool))

    def has_mean(self, x: Value, count: int, mean: float, variance: float) -> None:
        margin = _DEVIATIONS * math.sqrt(variance / count)
        self.is_near(self.apply("ReduceMean", x, keepdims=0), mean, margin, [])

    def counts(self, hits: Value, trials: int, chance: Any) -> None:
        """A rare event's count has a longer tail than the normal curve, which Bernstein's term covers."""
        variance = trials * chance * (1 - chance)
        margin = np.where(variance > 0, _DEVIATIONS * np.sqrt(variance) + _DEVIATIONS**2 / 3, 0.5)
        self.is_near(hits, trials * chance, margin, list(np.shape(chance)))

    def _expect(self, output: np.ndarray) -> None:
        self._expected.append(output)
        self._d.expect(*self._expected)


def _sample_shape(d: Draw) -> list[int]:
    """Mostly large enough for statistics."""
    shape = d.shape(0, 4)
    if shape and all(shape) and d.chance(0.85):
        shape[d.integer(0, len(shape) - 1)] *= math.ceil(_SAMPLE / math.prod(shape))
    return shape


def _seed(d: Draw) -> float | None:
    return d.pick(None, None, None, 0.0, 7.0, -2.5)


@recipe("RandomUniform RandomUniformLike RandomNormal RandomNormalLike", random=True)
def continuous(d: Draw) -> None:
    facts, shape, seed = _Facts(d), _sample_shape(d), _seed(d)
    is_like, is_uniform = d.op.endswith("Like"), "Uniform" in d.op
    dtype = d.dtype("T2" if is_like else "T")
    like = [d.values(shape, d.pick(dtype, d.dtype(0)))] if is_like else []
    implied = like[0].dtype if like else np.float32
    start, width = d.pick(None, -2.0, 0.5), d.pick(None, 0.75, 4.0)
    named: dict[str, Any] = {"low": start, "high": width, "mean": start, "scale": width}
    named.update(shape=shape, seed=seed, dtype=d.maybe(type_code(dtype), 0.5 if dtype == implied else 1))
    y = d.node(*like, **named)
    facts.has_type(y, shape, dtype)

    low, high = start or 0.0, width or 1.0
    mean, variance, kurtosis = (
        ((low + high) / 2, (high - low) ** 2 / 12, 1.8) if is_uniform else (low, high**2, 3)
    )
    centred = facts.apply("Sub", facts.real(y), mean)
    reach = np.nextafter((high - low) / 2, np.inf) if is_uniform else 8 * high
    facts.is_near(centred, 0.0, reach, shape)
    if (count := math.prod(shape)) >= _SAMPLE:
        facts.has_mean(centred, count, 0.0, variance)
        facts.has_mean(facts.apply("Mul", centred, centred), count, variance, (kurtosis - 1) * variance**2)
        if seed is None and d.chance():  # Two nodes that look alike are independent.
            other = facts.apply("Sub", facts.real(d.node(*like, **named)), mean)
            facts.has_mean(facts.apply("Mul", centred, other), count, 0.0, variance**2)


@recipe("Bernoulli", random=True)
def bernoulli(d: Draw) -> None:
    facts, shape = _Facts(d), _sample_shape(d)
    levels = [0.0, 1.0, d.pick(0.125, 0.25), d.pick(0.5, 0.875)]
    p = np.asarray(d.rng.choice(levels, shape)).astype(d.dtype(0))
    dtype = d.maybe(d.dtype("T2"))
    y = d.node(p, dtype=None if dtype is None else type_code(dtype), seed=_seed(d))
    facts.has_type(y, shape, p.dtype if dtype is None else dtype)
    ones = facts.real(y)
    for level in levels:
        chosen = np.asarray(p == level, np.float64)
        hits = facts.apply("ReduceSum", facts.apply("Mul", ones, chosen), keepdims=0)
        facts.counts(hits, int(chosen.sum()), level)


@recipe("Multinomial", random=True)
def multinomial(d: Draw) -> None:
    facts, batch, classes = _Facts(d), d.integer(1, 3), d.pick(1, 2, 3, 4, 5, 8, 17)
    samples, dtype = d.pick(None, 2, _SAMPLE, _SAMPLE, _SAMPLE), d.pick(None, np.int32, np.int64)
    logits = d.values([batch, classes], np.float64, -2, 2) + d.pick(0, 0, 100, -120)
    is_possible = d.rng.random(logits.shape) < d.pick(1, 0.6)
    is_possible[:, d.integer(0, classes - 1)] = True
    logits = np.where(is_possible, logits, -np.inf).astype(d.dtype(0))
    y = d.node(logits, sample_size=samples, dtype=dtype and type_code(dtype), seed=_seed(d))
    samples, index = samples or 1, np.dtype(dtype or np.int32)
    facts.has_type(y, [batch, samples], index)
    facts.is_near(facts.real(y), (classes - 1) / 2, classes / 2, [batch, samples])

    rows = facts.apply("Reshape", y, np.array([batch, 1, samples]))
    is_class = facts.real(facts.apply("Equal", rows, np.arange(classes, dtype=index)[:, None]))
    weights = np.exp(logits.astype(np.float64))
    facts.counts(
        facts.apply("MatMul", is_class, np.ones(samples)), samples, weights / weights.sum(1, keepdims=True)
    )


def training_dropout(d: Draw) -> None:
    """For the versions that have `is_test` or `training_mode`."""
    facts, shape, ratio = _Facts(d), _sample_shape(d), d.pick(None, 0.125, 0.25, 0.75)
    x = d.values(shape, d.dtype(), 1, 2)
    ratio_type = d.dtype(1, FLOATS) if d.has("training_mode") else np.float32
    y, *masks = d.results(
        x,
        outputs=d.pick(1, 2),
        is_test=d.maybe(0),
        ratio=None if ratio is None else np.array(ratio, ratio_type),
        training_mode=np.array(True),
        seed=d.pick(None, None, 0, 7),
    )
    facts.has_type(y, shape, x.dtype)
    y, chance = facts.real(y), 1 - (ratio or 0.5)
    kept = facts.real(facts.apply("Greater", y, 0.0))
    rounding = 4 * float(ml_dtypes.finfo(x.dtype).eps) / chance
    facts.is_near(y, facts.apply("Mul", kept, x.astype(np.float64) / chance), rounding, shape)
    if x.size >= _SAMPLE:
        facts.has_mean(facts.apply("Sub", kept, chance), x.size, 0.0, chance * (1 - chance))
    for mask in masks:
        facts.is_near(facts.real(mask), kept, 0.5, shape)
