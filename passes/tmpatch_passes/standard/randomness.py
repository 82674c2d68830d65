"""The random ops and Dropout.

All draw from torch-mlir's one generator. Its state is a global of the module, so that each node, each iteration
of a loop and each call gets numbers of its own.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

from tmpatch import DType, InvalidModel, RuleSet, Size, Tensor, ops

rules = RuleSet("decompose-onnx-randomness", "The random ops and Dropout")

_SIGNIFICAND_BITS = {ops.BF16: 8, ops.F16: 11, ops.F32: 24, ops.F64: 53}


def _uniform(shape: Sequence[Size], dtype: DType, seed: float | None) -> Tensor:
    """In [0, 1), in the type that `dtype` is computed in, and below 1 even when rounded to `dtype`."""
    wide = dtype.accumulator
    u = ops.aten("uniform", ops.full(shape, 0, wide), 0.0, 1.0, None, shape=shape, dtype=wide)
    if seed is not None:
        # The generator cannot be seeded. Turning its numbers round the unit circle keeps them uniform.
        u = u + random.Random(repr(float(seed))).random()
        u = u - ops.floor(u)
    return ops.minimum(u, 1 - 2.0 ** -_SIGNIFICAND_BITS.get(dtype, 24))


def _float_type(code: int | None, like: Tensor | None = None) -> DType:
    dtype = like.dtype if code is None and like is not None else DType.from_onnx(code or 0)
    if dtype not in _SIGNIFICAND_BITS:
        raise InvalidModel(f"its result must be a float, but would be {dtype}")
    return dtype


def _between(shape: Sequence[Size], dtype: DType, seed: float | None, low: float, high: float) -> Tensor:
    return (_uniform(shape, dtype, seed) * (high - low) + low).to(dtype)


def _normal(shape: Sequence[Size], dtype: DType, seed: float | None, mean: float, scale: float) -> Tensor:
    """By Box and Muller's transform."""
    u, v = (_uniform(shape, dtype.accumulator, seed) for _ in range(2))
    return (ops.sqrt(ops.log(1 - u) * -2) * ops.cos(v * math.tau) * scale + mean).to(dtype)


@rules.rule("RandomUniform", (1, 22))
def random_uniform(*, shape: list[int], dtype: int, low: float, high: float, seed: float | None) -> Tensor:
    return _between(shape, _float_type(dtype), seed, low, high)


@rules.rule("RandomUniformLike", (1, 22))
def random_uniform_like(
    x: Tensor, *, dtype: int | None, low: float, high: float, seed: float | None
) -> Tensor:
    return _between(x.shape, _float_type(dtype, x), seed, low, high)


@rules.rule("RandomNormal", (1, 22))
def random_normal(*, shape: list[int], dtype: int, mean: float, scale: float, seed: float | None) -> Tensor:
    return _normal(shape, _float_type(dtype), seed, mean, scale)


@rules.rule("RandomNormalLike", (1, 22))
def random_normal_like(
    x: Tensor, *, dtype: int | None, mean: float, scale: float, seed: float | None
) -> Tensor:
    return _normal(x.shape, _float_type(dtype, x), seed, mean, scale)


@rules.rule("Bernoulli", (15, 22))
def bernoulli(p: Tensor, *, dtype: int | None, seed: float | None) -> Tensor:
    result = p.dtype if dtype is None else DType.from_onnx(dtype)
    return (_uniform(p.shape, p.dtype.accumulator, seed) < p.widen()).to(result)


@rules.rule("Multinomial", (7, 22))
def multinomial(logits: Tensor, *, dtype: int, sample_size: int, seed: float | None) -> Tensor:
    result = DType.from_onnx(dtype)
    if logits.rank != 2 or logits.shape[1] == 0 or result not in (ops.I32, ops.I64):
        raise InvalidModel(f"it draws int32 or int64 from [batch, classes], not {result} from {logits}")
    (batch, classes), logits = logits.shape, logits.widen()
    bounds = ops.cumsum(ops.exp(logits - logits.max(1, keepdims=True)), 1)
    target = _uniform([batch, sample_size], logits.dtype, seed) * ops.narrow(bounds, 1, classes - 1, 1)

    def halve(_: Size, low: Tensor, high: Tensor) -> list[Tensor]:
        """Bisect for the first class whose bound is above the target."""
        middle = (low + high) / 2
        is_above = ops.take_along_axis(bounds, middle, 1) > target
        return [ops.where(is_above, low, ops.minimum(middle + 1, high)), ops.where(is_above, middle, high)]

    rounds = classes.bit_length() if isinstance(classes, int) else 32
    ends = [ops.full(target.shape, end, ops.I64) for end in (0, classes - 1)]
    return ops.for_loop(rounds, halve, ends)[0].to(result)


def _drop(x: Tensor, ratio: Tensor, seed: int | None) -> list[Tensor]:
    if ratio.is_constant and not 0 <= ratio.numpy() < 1:
        raise InvalidModel("the ratio must be at least 0 and below 1")
    if ratio.is_constant and ratio.numpy() == 0:
        return [x, ops.full(x.shape, True, ops.BOOL)]
    kept = _uniform(x.shape, ops.F32, seed) >= ratio.to(ops.F32)
    wide = x.dtype.accumulator
    return [x.to(wide) * kept.to(wide) * (1 / (1 - ratio.to(wide))), kept]


@rules.rule("Dropout", (12, 13, 22))
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int | None
) -> list[Tensor]:
    training = ops.constant(False) if training_mode is None else training_mode.reshape([])
    if training.is_constant and not training.numpy():
        return [x, ops.full(x.shape, True, ops.BOOL)]
    ratio = ops.constant(0.5) if ratio is None else ratio.reshape([])
    ratio = ops.where(training, ratio.widen(), 0)
    ops.require(((ratio >= 0) & (ratio < 1)).item(), "its ratio is not in [0, 1)")
    return _drop(x, ratio, seed)


@rules.rule("Dropout", 10)
def inference_dropout(x: Tensor, *, ratio: float) -> list[Tensor]:
    return [x, ops.full(x.shape, True, ops.BOOL)]


@rules.rule("Dropout", (1, 6, 7))
def dropout_by_is_test(x: Tensor, *, ratio: float, is_test: int = 1) -> list[Tensor]:
    """The mask has the type of the data here."""
    if is_test:
        return [x, ops.full(x.shape, 1, x.dtype)]
    y, kept = _drop(x, ops.constant(ratio), None)
    return [y, kept.to(x.dtype)]
