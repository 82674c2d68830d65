"""BatchNormalization in training mode. Each generation of the op has its own way to ask for that mode."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, NotApplicable, RuleSet, Tensor, Unsupported, ops
from tmpatch_passes.lib.statistics import batch_norm_parameters, batch_normalized

rules = RuleSet(
    "decompose-onnx-training-bn",
    "Decompose training-mode BatchNormalization into mean, variance and running-statistics updates",
)


def _train(
    x: Tensor, parameters: Sequence[Tensor], epsilon: float, momentum: float, spatial: int = 1
) -> list[Tensor]:
    """As in onnxruntime, the running variance is the biased one, and the last result is 1 / deviation."""
    if x.rank > 1 and not isinstance(x.shape[1], int) and parameters[0].rank and parameters[0].is_static:
        x = ops.with_shape(x, [x.shape[0], parameters[0].shape[0], *x.shape[2:]])
    scale, bias, mean, var = batch_norm_parameters(x, parameters, spatial)
    axes = [0, *range(2, x.rank)] if spatial else [0]
    y, batch_mean, batch_var, inverse_deviation = batch_normalized(x, scale, bias, axes, epsilon)
    running_mean = ops.weighted_sum(mean, momentum, batch_mean, 1 - momentum)
    running_var = ops.weighted_sum(var, momentum, batch_var, 1 - momentum)
    statistics = (running_mean, running_var, batch_mean, inverse_deviation)
    return [y, *(each.reshape(parameters[2].shape) for each in statistics)]


@rules.rule("BatchNormalization", (14, 15))
def training_batch_norm(
    x: Tensor, *parameters: Tensor, epsilon: float, momentum: float, training_mode: int
) -> list[Tensor]:
    if not training_mode:
        raise NotApplicable
    return _train(x, parameters, epsilon, momentum)[:3]


@rules.rule("BatchNormalization", (7, 9))
def training_batch_norm_by_outputs(
    x: Tensor,
    *parameters: Tensor,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    # Counted, not tested: stock's importer gives these outputs no type, so unused ones look absent.
    if len(outputs) == 1:
        raise NotApplicable
    return _train(x, parameters, epsilon, momentum, spatial)


@rules.rule("BatchNormalization", (1, 6))
def training_batch_norm_by_is_test(
    x: Tensor, *parameters: Tensor, epsilon: float, momentum: float, spatial: int, is_test: int
) -> list[Tensor]:
    if is_test:
        raise NotApplicable
    if not spatial and parameters[0].rank < x.rank - 1:
        raise Unsupported("spatial=0 with one parameter for each channel has no defined running statistics")
    return _train(x, parameters, epsilon, momentum, spatial)
