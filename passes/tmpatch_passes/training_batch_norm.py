"""BatchNormalization in training mode. Each generation of the op has its own way to ask for that mode."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Declared, NotApplicable, Tensor, Unsupported, ops
from tmpatch_passes.statistics import moments, per_channel
from tmpatch_passes.stock import family

rules = family(
    "decompose-onnx-training-bn",
    "Decompose training-mode BatchNormalization into mean, variance and running-statistics updates",
)

_INPUTS = "(float[4,2,3] x, float[2] s, float[2] b, float[2] m, float[2] v = {1, 2})"


def _train(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    epsilon: float,
    momentum: float,
    spatial: int,
) -> list[Tensor]:
    """As in onnxruntime, the running variance is the biased one, and the last result is 1 / deviation."""
    batch_mean, centred, batch_var = moments(x, [0, *range(2, x.rank)] if spatial else [0])
    inverse_deviation = ops.rsqrt(batch_var + epsilon)
    y = centred * (inverse_deviation * per_channel(scale, x, "scale", spatial)) + per_channel(
        bias, x, "B", spatial
    )
    running_mean = per_channel(mean, x, "mean", spatial) * momentum + batch_mean * (1 - momentum)
    running_var = per_channel(var, x, "var", spatial) * momentum + batch_var * (1 - momentum)
    return [
        y,
        *(each.reshape(mean.shape) for each in (running_mean, running_var, batch_mean, inverse_deviation)),
    ]


@rules.rule(
    "BatchNormalization",
    14,
    15,
    reason="stock converts training mode only from opset 15 on, with all three outputs",
    witness=f"""<ir_version: 8, opset_import: ["": 14]> witness {_INPUTS} => (float[4,2,3] y, float[2] m2, float[2] v2)
        {{ y, m2, v2 = BatchNormalization<training_mode=1>(x, s, b, m, v) }}""",
)
def training_batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> list[Tensor]:
    if not training_mode:
        raise NotApplicable
    return _train(x, scale, bias, mean, var, epsilon, momentum, spatial=1)[:3]


@rules.rule("BatchNormalization", 7, 9, reason="stock does not convert the five-output form")
def training_batch_norm_by_outputs(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    outputs: Sequence[Declared],
) -> list[Tensor]:
    # Counted, not tested: stock's importer gives these outputs no type, so unused ones look absent.
    if len(outputs) == 1:
        raise NotApplicable
    return _train(x, scale, bias, mean, var, epsilon, momentum, spatial)


@rules.rule("BatchNormalization", 1, 6, reason="stock does not convert these opsets")
def training_batch_norm_by_is_test(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    epsilon: float,
    momentum: float,
    spatial: int,
    is_test: int,
) -> list[Tensor]:
    if is_test:
        raise NotApplicable
    if spatial or scale.rank > 1 or x.rank <= 2:
        return _train(x, scale, bias, mean, var, epsilon, momentum, spatial)
    raise Unsupported("spatial=0 with one parameter for each channel has no defined running statistics")
