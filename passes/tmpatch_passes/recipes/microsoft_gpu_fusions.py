"""Fusions for which onnxruntime has only GPU kernels. The answers follow the formulas in their schemas."""

from __future__ import annotations

import math

import numpy as np

from tmpatch.diagnose.sweep import Draw, recipe
from tmpatch_passes.recipes.contrib import CONTRIB, float_type


@recipe("BiasAdd", **CONTRIB)
def bias_add(d: Draw) -> None:
    shape, dtype = d.shape(3, 3), float_type(d)
    x, bias, skip = (d.awkward(each, dtype) for each in (shape, shape[-1:], shape))
    d.node(x, bias, skip)
    d.expect((x.astype(np.float64) + bias + skip).astype(dtype))


@recipe("BiasSplitGelu", **CONTRIB)
def bias_split_gelu(d: Draw) -> None:
    shape, dtype = [*d.shape(2, 2), 2 * d.integer(1, 4)], float_type(d)
    x, bias = d.values(shape, dtype), d.values(shape[-1:], dtype)
    d.node(x, bias)
    left, right = np.split(x.astype(np.float64) + bias, 2, -1)
    d.expect((left * right * (1 + np.vectorize(math.erf, "d")(right / math.sqrt(2))) / 2).astype(dtype))


@recipe("GemmFastGelu", **CONTRIB)
def gemm_fast_gelu(d: Draw) -> None:
    shape, columns, dtype = d.shape(2, 4), d.integer(1, 4), float_type(d, bfloat16=True)
    x, w = d.values(shape, dtype), d.values([shape[-1], columns], dtype, -1, 1)
    bias = d.maybe(d.values([columns], dtype))
    d.node(x, w, bias)
    z = x.astype(np.float64) @ w.astype(np.float64) + (0 if bias is None else bias)
    d.expect((z * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2).astype(dtype))


@recipe("GroupNorm SkipGroupNorm", **CONTRIB)
def group_norm(d: Draw) -> None:
    (batch, groups, each, height, width), dtype = d.integers(5, 1, 3), float_type(d)
    channels, is_last, activation = groups * each, d.flag(), d.pick(0, 1)
    epsilon, weight_type = d.pick(None, 1e-3, 0.1), float_type(d)

    def laid_out(images: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(images, 3, 1) if is_last == 0 else images, dtype)

    def sixteenths(*shape: int) -> np.ndarray:
        """Their sums are exact, so a group of equal values has no rounding error to blow up."""
        return d.rng.integers(-32, 33, shape) / 16

    total = sixteenths(batch, height, width, channels)
    gamma, beta = (d.values([channels], weight_type) for _ in range(2))
    operands: list[np.ndarray] = [laid_out(total), gamma, beta]
    if d.op == "SkipGroupNorm":
        skip = sixteenths(*d.pick(total.shape, (batch, 1, 1, channels)))
        is_matrix = skip.size == batch * channels and d.chance()
        operands.append(laid_out(skip).reshape([batch, channels]) if is_matrix else laid_out(skip))
        total = total + skip
        if d.chance():
            operands.append(sixteenths(channels).astype(dtype))
            total = total + operands[-1]
    count = d.pick(1, 2) if d.op == "SkipGroupNorm" else 1
    d.results(
        *operands, outputs=count, groups=groups, activation=activation, channels_last=is_last, epsilon=epsilon
    )
    grouped = total.reshape([batch, height * width, groups, each])
    deviation = np.sqrt(grouped.var((1, 3), keepdims=True) + (epsilon or 1e-5))
    y = ((grouped - grouped.mean((1, 3), keepdims=True)) / deviation).reshape(total.shape) * gamma + beta
    d.expect(*[laid_out(y / (1 + np.exp(-y)) if activation else y), laid_out(total)][:count])
