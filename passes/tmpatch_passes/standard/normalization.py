"""Normalisations, but for BatchNormalization in training mode."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tmpatch import Declared, InvalidModel, NotApplicable, RuleSet, Tensor, ops
from tmpatch_passes.lib.statistics import (
    batch_norm_parameters,
    moments,
    over_channels,
    per_channel,
    relative_norm,
    rms_normalized,
    root_of_norm,
    standardized,
    stash_dtype,
)

rules = RuleSet("decompose-onnx-normalization", "The normalisations, in inference mode")


@rules.rule("BatchNormalization", (1, 6, 7, 9, 14, 15))
def batch_norm(
    x: Tensor,
    *parameters: Tensor,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    is_test: int | None = None,
    training_mode: int | None = None,
    outputs: Sequence[Declared],
) -> Tensor:
    if training_mode or is_test == 0 or (training_mode is None and is_test is None and len(outputs) > 1):
        raise NotApplicable
    if any(outputs[1:]):
        raise InvalidModel("it has statistics as outputs, but is not in training mode")
    checked = batch_norm_parameters(x, parameters, spatial or parameters[0].rank == 1)
    scale, bias, mean, var = (over_channels(each, x) for each in checked)
    return (x - mean) * (scale * ops.rsqrt(var + epsilon)) + bias


@rules.rule("InstanceNormalization", (1, 6, 22))
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return standardized(x, range(2, x.rank), epsilon)[0] * per_channel(scale, x, "scale") + per_channel(
        bias, x, "B"
    )


def _grouped(x: Tensor, groups: int) -> Tensor:
    if x.rank < 2 or groups < 1 or (isinstance(x.shape[1], int) and x.shape[1] % groups):
        raise InvalidModel(f"the channels of {x} do not form {groups} groups")
    return x.reshape([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])


@rules.rule("GroupNormalization", 21)
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int
) -> Tensor:
    y = standardized(_grouped(x, num_groups), range(2, x.rank + 1), epsilon)[0].reshape(x.shape)
    return y * per_channel(scale, x, "scale") + per_channel(bias, x, "bias")


@rules.rule("GroupNormalization", 18)
def group_norm_by_group(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int) -> Tensor:
    groups = _grouped(x, num_groups)
    y = standardized(groups, range(2, groups.rank), epsilon)[0]
    return (y * per_channel(scale, groups, "scale") + per_channel(bias, groups, "bias")).reshape(x.shape)


def _trailing(x: Tensor, axis: int) -> range:
    return range(x.rank if axis == x.rank else x.axis(axis), x.rank)


@rules.rule("LayerNormalization", 17)
@rules.rule("LayerNormalization", 1, name="layer_norm_of_onnxruntime")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    """onnxruntime's optimiser also writes this op into models of older opsets, where X may differ in type."""
    y, mean, inverse_deviation = standardized(x, _trailing(x, axis), epsilon)
    y = y * ops.broadcast_to(scale, x.shape)
    y = y if bias is None else y + ops.broadcast_to(bias, x.shape)
    stash = stash_dtype(stash_type)
    return [y.to(scale.dtype), mean.to(stash), inverse_deviation.to(stash)]


@rules.rule("RMSNormalization", 23)
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    """Computes in float32 or wider, whatever `stash_type` allows."""
    x = x.to(ops.F64) if stash_dtype(stash_type) is ops.F64 else x.widen()
    y, _ = rms_normalized(x, _trailing(x, axis), epsilon)
    return (y * ops.broadcast_to(scale, x.shape)).to(scale.dtype)


@rules.rule("LpNormalization", (1, 22))
def lp_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise InvalidModel(f"p must be 1 or 2, not {p}")
    # Scaled by the largest element, so that the squares neither overflow nor vanish.
    peak = abs(x.widen()).max(axis, keepdims=True)
    peak = ops.where((peak > 0) & (peak < math.inf), peak, 1)
    norm = relative_norm(x, peak, p, axis)
    return x / peak / ops.where(ops.equal(norm, 0), 1, norm)


@rules.rule("MeanVarianceNormalization", (9, 13, 29))
def mean_variance_norm(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    _, centred, variance = moments(x, [x.axis(axis) for axis in axes] or range(x.rank))
    return centred / (root_of_norm(variance) + epsilon)
