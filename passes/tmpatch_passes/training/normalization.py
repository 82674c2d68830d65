"""The normalisations' gradients, from the statistics that the forward ops have saved."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.lib.statistics import normalization_gradients, per_channel, rms_gradient
from tmpatch_passes.lib.training import training_family

rules = training_family()


@rules.rule("BatchNormInternal", 1)
def batch_norm_internal(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 1,
) -> list[Tensor]:
    """Y, the running statistics, and the mean and one over the deviation that Y was computed with."""
    operands = [each.to(x.dtype.accumulator) for each in (x, scale, bias, mean, var)]
    if training_mode:
        y, *statistics = ops.onnx(
            "BatchNormalization", *operands, epsilon=epsilon, momentum=momentum, outputs=5, opset=9
        )
    else:
        y = ops.onnx("BatchNormalization", *operands, epsilon=epsilon)
        statistics = [mean, var, mean, ops.rsqrt(var + epsilon)]
    return [y.to(x.dtype), *(each.to(mean.dtype) for each in statistics)]


@rules.rule("BatchNormalizationGrad", 1)
def batch_norm_grad(
    g: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inverse_deviation: Tensor, *, epsilon: float = 1e-5
) -> list[Tensor]:
    saved = (per_channel(each, x, "a statistic") for each in (mean, inverse_deviation))
    axes, factor = [0, *range(2, x.rank)], per_channel(scale, x, "scale")
    of_x, *others = normalization_gradients(ops.with_shape(g, x.shape), x, *saved, axes, factor)  # type: ignore[arg-type, call-arg]
    return [of_x.to(x.dtype), *(each.reshape(scale.shape).to(scale.dtype) for each in others)]


def _of_parameter(g: Tensor, parameter: Tensor) -> Tensor:
    return ops.summed_to(g, parameter.shape).to(parameter.dtype)


def _per_row(statistic: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    return statistic.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)]).widen()


@rules.rule("LayerNormalizationGrad", 1)
def layer_norm_grad(
    g: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    axes, g = range(x.axis(axis), x.rank), ops.with_shape(g, x.shape).widen()
    mean, inverse_deviation = _per_row(mean, x, axes), _per_row(inverse_deviation, x, axes)
    of_x = normalization_gradients(g * scale, x, mean, inverse_deviation, axes)[0]
    return [
        of_x.to(x.dtype),
        _of_parameter(g * (x - mean) * inverse_deviation, scale),
        _of_parameter(g, scale),
    ]


@rules.rule("InvertibleLayerNormalizationGrad", 1)
def invertible_layer_norm_grad(
    g: Tensor,
    y: Tensor,
    scale: Tensor,
    bias: Tensor,
    inverse_deviation: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    factor = _per_row(inverse_deviation, y, range(y.axis(axis), y.rank))
    centred = ((y.widen() - bias) / scale / factor).to(y.dtype)
    return layer_norm_grad(g, centred, scale, ops.full(factor.shape, 0, factor.dtype), factor, axis=axis)


@rules.rule("SimplifiedLayerNormalizationGrad", 1)
def simplified_layer_norm_grad(
    g: Tensor,
    x: Tensor,
    scale: Tensor,
    factor: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    axes, g = range(x.axis(axis), x.rank), ops.with_shape(g, x.shape).widen()
    factor = _per_row(factor, x, axes)
    (of_x,) = rms_gradient([g * scale, None], [x * factor, factor], x, axes, epsilon)
    return [of_x.to(x.dtype), _of_parameter(g * x * factor, scale)]
