"""Normalisations, but for BatchNormalization in training mode."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tmpatch import Declared, DType, InvalidModel, NotApplicable, Tensor, leave_to_stock, ops
from tmpatch_passes.lib.statistics import batch_norm_parameters, inverse_rms, moments, per_channel
from tmpatch_passes.lib.stock import family

rules = family("repair-onnx-normalization", "The normalisations, in inference mode")


def _is_static_but_for_batch(x: Tensor, *parameters: Tensor) -> bool:
    return (
        x.rank > 2 and all(isinstance(n, int) for n in x.shape[1:]) and all(p.is_static for p in parameters)
    )


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    _, centred, variance = moments(x, axes)
    return centred * ops.rsqrt(variance + epsilon)


@rules.rule(
    "BatchNormalization",
    (1, 6, 7, 9, 14, 15),
    reason="stock skips opsets before 15, and mishandles spatial=0 and mixed types",
    witness="""(float[2,2] x, float[2] s, float[2] b, double[2] m, double[2] v = {1, 2}) => (float[2,2] y)
        { y = BatchNormalization(x, s, b, m, v) }""",
    witness_opset=14,
)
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
    one_type = all(parameter.dtype is x.dtype for parameter in parameters)
    leave_to_stock(spatial and one_type and x.rank >= 2 and isinstance(x.shape[1], int) and len(outputs) == 1)
    leave_to_stock(all(parameter.is_static for parameter in parameters) and not x.dtype.is_half)
    scale, bias, mean, var = batch_norm_parameters(x, parameters, spatial or parameters[0].rank == 1)
    return (x - mean) * (scale * ops.rsqrt(var + epsilon)) + bias


@rules.rule(
    "InstanceNormalization",
    (1, 6, 22),
    reason="stock divides by a wrong count where a spatial dim is dynamic",
    witness="(float[1,2,H,3] x, float[2] s, float[2] b) => (float[1,2,H,3] y) { y = InstanceNormalization(x, s, b) }",
)
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    leave_to_stock(_is_static_but_for_batch(x, scale, bias))
    return _standardized(x, range(2, x.rank), epsilon) * per_channel(scale, x, "scale") + per_channel(
        bias, x, "B"
    )


def _grouped(x: Tensor, groups: int) -> Tensor:
    if x.rank < 2 or groups < 1 or (isinstance(x.shape[1], int) and x.shape[1] % groups):
        raise InvalidModel(f"the channels of {x} do not form {groups} groups")
    return x.reshape([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])


@rules.rule(
    "GroupNormalization",
    21,
    reason="stock converts it only where stash_type is the input's type",
    witness="""(double[1,2,3] x, double[2] s, double[2] b) => (double[1,2,3] y)
        { y = GroupNormalization<num_groups=2>(x, s, b) }""",
)
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int
) -> Tensor:
    leave_to_stock(_is_static_but_for_batch(x, scale, bias) and x.dtype is ops.F32)
    leave_to_stock(stash_type == ops.F32.code)
    y = _standardized(_grouped(x, num_groups), range(2, x.rank + 1), epsilon).reshape(x.shape)
    return y * per_channel(scale, x, "scale") + per_channel(bias, x, "bias")


@rules.rule(
    "GroupNormalization",
    18,
    reason="stock takes a scale for each group as one for each channel",
    witness="""(float[2,4,3] x, float[2] s, float[2] b) => (float[2,4,3] y)
        { y = GroupNormalization<num_groups=2>(x, s, b) }""",
)
def group_norm_by_group(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int) -> Tensor:
    groups = _grouped(x, num_groups)
    y = _standardized(groups, range(2, groups.rank), epsilon)
    return (y * per_channel(scale, groups, "scale") + per_channel(bias, groups, "bias")).reshape(x.shape)


def _trailing(x: Tensor, axis: int) -> range:
    return range(x.rank if axis == x.rank else x.axis(axis), x.rank)


@rules.rule(
    "LayerNormalization",
    17,
    reason="stock needs all outputs or one, and does not broadcast a dynamic dim of the scale that turns out to be 1",
    witness="(float[2,3] x, float[n1] s) => (float[2,3] y) { y = LayerNormalization(x, s) }",
)
@rules.rule(
    "LayerNormalization",
    1,
    name="layer_norm_of_onnxruntime",
    reason="stock skips it before opset 17",
    witness="(float[2,3] x, float[3] s) => (float[2,3] y) { y = LayerNormalization(x, s) }",
    witness_opset=14,
)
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
    """onnxruntime's optimiser also writes this op into models of older opsets."""
    axes = _trailing(x, axis)
    normalised = x.shape[axes.start :]
    leave_to_stock(all(p is None or p.shape == normalised for p in (scale, bias)) and len(axes) > 0)
    leave_to_stock(
        x.dtype is not ops.F64 and stash_type == ops.F32.code and all(outputs) and len(outputs) != 2
    )
    mean, centred, variance = moments(x, axes)
    inverse_deviation = ops.rsqrt(variance + epsilon)
    y = centred * inverse_deviation * ops.broadcast_to(scale, x.shape)
    y = y if bias is None else y + ops.broadcast_to(bias, x.shape)
    return [y.to(x.dtype), *(each.to(DType.from_onnx(stash_type)) for each in (mean, inverse_deviation))]


@rules.rule(
    "RMSNormalization",
    23,
    reason="stock has no converter",
    witness="(float[2,3] x, float[3] s) => (float[2,3] y) { y = RMSNormalization(x, s) }",
)
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    """Computes in float32 or wider, whatever `stash_type` allows."""
    x = x.to(ops.F64) if stash_type == ops.F64.code else x.widen()
    factor = inverse_rms(x, _trailing(x, axis), epsilon)
    return (x * factor * ops.broadcast_to(scale, x.shape)).to(scale.dtype)


@rules.rule(
    "LpNormalization",
    (1, 22),
    reason="stock gives NaN where the norm is 0",
    witness="(float[2] x = {0, 0}) => (float[2] y) { y = LpNormalization(x) }",
)
def lp_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise InvalidModel(f"p must be 1 or 2, not {p}")
    # Scaled by the largest element, so that the squares neither overflow nor vanish.
    peak = abs(x.widen()).max(axis, keepdims=True)
    peak = ops.where((peak > 0) & (peak < math.inf), peak, 1)
    # The sign tells this from the result's quotient, which IREE would store rather than compute twice.
    part = x / -peak
    norm = abs(part).sum(axis, keepdims=True) if p == 1 else ops.sqrt((part * part).sum(axis, keepdims=True))
    return x / peak / ops.where(ops.equal(norm, 0), 1, norm)


@rules.rule(
    "MeanVarianceNormalization",
    (9, 13, 29),
    reason="stock's converter adds epsilon under the root, and its importer's expansion fails but on float32",
    witness="(double[2,2,2,2] x) => (double[2,2,2,2] y) { y = MeanVarianceNormalization(x) }",
    witness_opset=13,
)
def mean_variance_norm(x: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    _, centred, variance = moments(x, [x.axis(axis) for axis in axes] or range(x.rank))
    return centred / (ops.sqrt(variance) + epsilon)
