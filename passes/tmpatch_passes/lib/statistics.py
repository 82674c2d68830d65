"""What the normalisations share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tmpatch import DType, InvalidModel, Tensor, ops

# A float32 sum of this many terms is still good to about 1e-6.
_SHORT_SUM = 4096
_MOST_PARTS = 960  # It has many divisors.

_Gradients = Sequence[Tensor | None]


def stash_dtype(stash_type: int) -> DType:
    """The type of the statistics. onnxruntime's kernels never read the attribute."""
    for dtype in (ops.F32, ops.F64, ops.F16, ops.BF16):
        if stash_type == dtype.code:
            return dtype
    ops.tolerate(f"stash_type={stash_type} is no float type, so float32 is taken, as in onnxruntime")
    return ops.F32


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the biased variance, in the type to compute in and with `axes` kept.

    The sum runs over differences from a first element, so a large mean costs no precision.
    """
    x = x.widen()
    corner = tuple(slice(1) if axis in axes else slice(None) for axis in range(x.rank))
    first = x[corner].sum(axes, keepdims=True)
    offset = (x - first).mean(axes, keepdims=True)
    mean = first + offset
    rounded_off = first - mean + offset
    return mean, *centred_and_variance(x, mean, rounded_off, axes)


@ops.spellable
def centred_and_variance(
    x: Tensor, mean: Tensor, rounded_off: Tensor, axes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The true mean is `mean + rounded_off`."""
    centred = x - mean - rounded_off
    return centred, (centred * centred).mean(axes, keepdims=True)


@ops.spellable
def batch_moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """As `moments` in fewer ops, with `axes` dropped from the mean and the variance. The first axis is the batch.

    A second mean, of the centred values, finds what the first one lost to rounding.
    """
    x = x.widen()
    rough = ops.mean_at_once(x, axes, keepdims=True)
    nearly_centred = x - rough
    rest = _batch_mean(nearly_centred, axes, keepdims=True)
    centred = nearly_centred - rest
    variance = _batch_mean(_shortened(centred * centred, axes), axes, keepdims=False)
    return (rough + rest).reshape(variance.shape), centred, variance


def _shortened(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Where one long axis holds all the values, the means of its parts: a long sum drops the smallest squares."""
    count = ops.product(x.shape[axis] for axis in axes)
    if not isinstance(count, int) or count <= _SHORT_SUM:
        return x
    for axis in axes:
        if x.shape[axis] == count and (parts := math.gcd(count, _MOST_PARTS)) > 1:
            x = x.reshape([*x.shape[:axis], parts, count // parts, *x.shape[axis + 1 :]])
            return ops.mean_at_once(x, axis + 1)
    return x


def _batch_mean(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    """If the sum may be long, each sample's mean comes first."""
    count, per_sample = (ops.product(x.shape[axis] for axis in each) for each in (axes, axes[1:]))
    if count != per_sample and per_sample != 1 and not (isinstance(count, int) and count <= _SHORT_SUM):
        x = ops.mean_at_once(x, axes[1:], keepdims=True)
    return ops.mean_at_once(x, axes, keepdims)


@ops.spellable
def relative_norm(x: Tensor, unit: Tensor, p: int, axis: int) -> Tensor:
    """The L1 or L2 norm of `x / unit`, with `axis` kept."""
    return norm_along(x / unit, p, axis)


def norm_along(x: Tensor, p: int, axis: int) -> Tensor:
    return abs(x).sum(axis, keepdims=True) if p == 1 else root_of_norm((x * x).sum(axis, keepdims=True))


@ops.differentiable
@ops.spellable
def rms_normalized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor]:
    """`x` over its root mean square, and one over that with `axes` kept. Both are in the type to compute in."""
    x = x.widen()
    factor = ops.rsqrt((x * x).mean(axes, keepdims=True) + epsilon)
    return x * factor, factor


@ops.derivative(rms_normalized)
def rms_gradient(
    gs: _Gradients, ys: Sequence[Tensor], _x: Tensor, axes: Sequence[int], _: float
) -> list[Tensor]:
    (y, factor), (g, of_factor) = ys, _or_zeros(gs, ys)
    count = ops.product(y.shape[axis] for axis in axes)
    along_y = (g * y).sum(axes, keepdims=True)
    return [(g - y * ((along_y if gs[1] is None else along_y + of_factor * factor) / count)) * factor]


@ops.differentiable
@ops.spellable
def standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with a mean of 0 and a variance of 1 over `axes`, then its own mean, and one over its own deviation."""
    mean, centred, variance = moments(x, axes)
    inverse_deviation = ops.rsqrt(variance + epsilon)
    return centred * inverse_deviation, mean, inverse_deviation


@ops.derivative(standardized)
def _standardized_gradient(
    gs: _Gradients, ys: Sequence[Tensor], x: Tensor, axes: Sequence[int], _epsilon: float
) -> list[Tensor]:
    g = _or_zeros(gs, ys)[0]
    return [normalization_gradients(g, x, ys[1], ys[2], axes, 1, *gs[1:])[0]]


def normalization_gradients(
    g: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    axes: Sequence[int],
    scale: Tensor | int = 1,
    of_mean: Tensor | None = None,
    of_inverse_deviation: Tensor | None = None,
) -> list[Tensor]:
    """Of x, scale and bias in `(x - mean) * inverse_deviation * scale + bias`, whose statistics are those of x.

    All but g and x have `axes` as 1s. The centred x is built twice, so that no back end stores it.
    """
    g, x, count = g.widen(), x.widen(), ops.product(x.shape[axis] for axis in axes)
    of_bias = g.sum(axes, keepdims=True)
    of_scale = (g * (x - mean)).sum(axes, keepdims=True) * inverse_deviation
    factor = inverse_deviation * scale
    shift, stretch = of_bias * factor, of_scale * scale
    shift = shift if of_mean is None else shift - of_mean
    stretch = stretch if of_inverse_deviation is None else stretch + of_inverse_deviation * inverse_deviation
    slope = stretch * inverse_deviation * inverse_deviation / count
    return [g * factor - (x - mean) * slope - shift / count, of_scale, of_bias]


def _or_zeros(gs: _Gradients, ys: Sequence[Tensor]) -> list[Tensor]:
    return [ops.full(y.shape, 0, y.dtype) if g is None else g for g, y in zip(gs, ys)]


@ops.differentiable
def batch_normalized(
    x: Tensor, scale: Tensor, bias: Tensor, axes: Sequence[int], epsilon: float
) -> list[Tensor]:
    """By the batch's own statistics: then its mean, its biased variance, and one over its deviation."""
    mean, centred, variance = batch_moments(x, axes)
    inverse_deviation = ops.rsqrt(ops.shifted(variance, epsilon))
    y = ops.add_product(over_channels(bias, x), centred, over_channels(inverse_deviation * scale, x))
    return [y, mean, variance, inverse_deviation]


@ops.derivative(batch_normalized)
def _batch_gradient(
    gs: _Gradients,
    ys: Sequence[Tensor],
    x: Tensor,
    scale: Tensor,
    _bias: Tensor,
    axes: Sequence[int],
    _: float,
) -> list[Tensor]:
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    mean, _variance, inverse, factor, of_mean, of_variance, of_inverse = (
        each if each is None else each.reshape(kept) for each in (*ys[1:], scale, *gs[1:])
    )
    assert mean is not None and inverse is not None and factor is not None
    if of_variance is not None:
        of_inverse = -2 * of_variance / (inverse * inverse * inverse) + (
            0 if of_inverse is None else of_inverse
        )
    g = _or_zeros(gs, ys)[0]
    of_x, *others = normalization_gradients(g, x, mean, inverse, axes, factor, of_mean, of_inverse)
    return [of_x, *(each.reshape(scale.shape) for each in others)]


def log_softmax_gradient(g: Tensor, y: Tensor, _x: Tensor | None = None, *, axis: int) -> list[Tensor]:
    g = g.widen()
    return [g - ops.exp(y.widen()) * g.sum(axis, keepdims=True)]


@ops.differentiable
def root_of_norm(powers: Tensor, p: float = 2) -> Tensor:
    """The p-th root of a sum of p-th powers."""
    return ops.sqrt(powers) if p == 2 else powers ** (1 / p)


@ops.derivative(root_of_norm)
def _flat_at_zero(g: Tensor, y: Tensor, powers: Tensor, p: float) -> list[Tensor]:
    return [ops.where(powers > 0, g * y / (powers * p), 0)]


def _checked(parameter: Tensor, x: Tensor, name: str, spatial: int) -> Tensor:
    """One value for each channel or, if not `spatial`, for each activation."""
    sizes = (x.shape[1:2] if spatial else x.shape[1:]) or (1,)
    if parameter.rank != len(sizes) or any(
        isinstance(a - b, int) and a != b for a, b in zip(parameter.shape, sizes)
    ):
        raise InvalidModel(f"{name} is {parameter}, but the channels of {x} need the shape {list(sizes)}")
    return ops.with_shape(parameter.widen(), sizes)


def over_channels(values: Tensor, x: Tensor) -> Tensor:
    """Values whose first axis is the channel, shaped to broadcast over `x`."""
    return values.reshape([*values.shape, *[1] * (x.rank - 1 - values.rank)])


def per_channel(parameter: Tensor, x: Tensor, name: str) -> Tensor:
    return over_channels(_checked(parameter, x, name, spatial=1), x)


def batch_norm_parameters(x: Tensor, parameters: Sequence[Tensor], spatial: int) -> list[Tensor]:
    return [_checked(p, x, name, spatial) for p, name in zip(parameters, ("scale", "B", "mean", "var"))]
