"""ONNX's early experimental ops. The standard dropped them, but onnxruntime runs them and old models have them."""

from __future__ import annotations

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.activations import softplus_with_factors, tanh_with_factors
from tmpatch_passes.lib.checks import check_rank
from tmpatch_passes.lib.statistics import moments

rules = RuleSet(
    "decompose-onnx-experimental", "ImageScaler, Crop and the other ops that the standard dropped"
)


@rules.rule("Affine", 1)
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return (x.widen() * alpha + beta).to(x.dtype)


@rules.rule("Scale", 1, name="scale_by_attribute")
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return affine(x, alpha=scale)


@rules.rule("ScaledTanh", 1)
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return tanh_with_factors(x, alpha=alpha, beta=beta)


@rules.rule("ParametricSoftplus", 1)
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus_with_factors(x, alpha=alpha, beta=beta)


@rules.rule("ImageScaler", 1)
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: list[float] | None = None) -> Tensor:
    check_rank(x, "input", 4)
    y = x.widen() * scale
    if bias:
        y = ops.with_shape(y, [x.shape[0], len(bias), *x.shape[2:]])
        y = y + ops.constant(bias, y.dtype)[:, None, None]
    return y.to(x.dtype)


@rules.rule("Crop", 1)
def crop(x: Tensor, *, border: list[int], scale: list[int] | None = None) -> Tensor:
    """`border` is left, top, right and bottom. `scale` is a height and a width, in place of the last two."""
    check_rank(x, "input", 4)
    if len(border) != 4 or (scale and len(scale) != 2) or min(*border, *(scale or ())) < 0:
        raise InvalidModel(
            f"it needs 4 borders and 2 sizes or none, and none negative, not {border} and {scale}"
        )
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    for axis, start, size in ((2, top, height), (3, left, width)):
        ops.require(ops.minimum(size, x.shape[axis] - start - size) >= 0, "the crop leaves the image")
        x = ops.narrow(x, axis, start, size)
    return x


@rules.rule("DynamicSlice", 1)
def dynamic_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    y: Tensor = ops.onnx("Slice", x, starts, ends, axes, opset=13)
    return y


@rules.rule("ThresholdedRelu", 1)
def early_thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.where(x.widen() > alpha, x, 0)


@rules.rule("MeanVarianceNormalization", 1)
def early_mean_variance_norm(x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1) -> Tensor:
    """As in onnxruntime, the statistics span the batch, and there is no epsilon."""
    _, centred, variance = moments(x, [axis for axis in range(x.rank) if across_channels or axis != 1])
    return (centred / ops.sqrt(variance) if normalize_variance else centred).to(x.dtype)


@rules.rule("MemcpyFromHost", 1, name="copy_from_host")
@rules.rule("MemcpyToHost", 1, name="copy_to_host")
def copy_between_devices(x: Tensor) -> Tensor:
    """onnxruntime leaves these in a model that it saves after placing it on a GPU."""
    return x
