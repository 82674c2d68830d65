"""The norms, from their means and roots.

RMS norm:       x / √(mean(x²) + epsilon) · scale
layer norm:     the same of x - mean(x), plus a bias
instance norm:  a layer norm over the spatial axes, with a scale and a bias for each channel

Keras writes x · f + (bias - mean(x) · f), with f = scale / √(variance + epsilon).
"""

from __future__ import annotations

from tmpatch import Match, Tensor, Term, match, ops, pattern
from tmpatch_passes.patterns.common import is_per_channel, number, only_if


def _mean(x: Term, axes: Term) -> Term:
    return match.ReduceMean(x, axes, keepdims=1) | match.GlobalAveragePool(x)


def _root(x: Term, axes: Term, epsilon: Term) -> Term:
    return match.Sqrt(_mean(x**2 | x * x, axes) + epsilon)


def _inverse(x: Term) -> Term:
    return match.Reciprocal(x) | 1 / x


def _normalized(x: Term, axes: Term, epsilon: Term, scale: Term) -> Term:
    y = x / _root(x, axes, epsilon) | x * _inverse(_root(x, axes, epsilon))
    return y * scale | y


def _as_pytorch(x: Term, axes: Term, epsilon: Term, scale: Term, bias: Term) -> Term:
    y = _normalized(x - _mean(x, axes), axes, epsilon, scale)
    return y + bias | y


def _as_keras(x: Term, axes: Term, epsilon: Term, scale: Term, bias: Term) -> Term:
    factor = _inverse(_root(x - _mean(x, axes), axes, epsilon)) * scale
    return x * factor + (bias - _mean(x, axes) * factor | -_mean(x, axes) * factor + bias)


@pattern(_as_pytorch, _as_keras, flag="fuse-layer-norm", optional=True)
def fuse_layer_norm(
    x: Tensor, epsilon: Tensor, scale: Tensor | None, bias: Tensor | None, *, matched: Match
) -> Tensor:
    """LayerNormalization or InstanceNormalization, from ReduceMean and arithmetic"""
    axis, parameters = _first_axis(x, matched), [each for each in (scale, bias) if each is not None]
    if axis == 2 and len(parameters) == 2 and all(is_per_channel(each, x) for each in parameters):
        return ops.onnx(
            "InstanceNormalization", x, *(each.reshape([-1]) for each in parameters), epsilon=number(epsilon)
        )
    scale, bias = _along(scale, x, axis), None if bias is None else _along(bias, x, axis)
    return ops.onnx(
        "LayerNormalization",
        x,
        scale,
        bias,
        axis=axis,
        epsilon=number(epsilon),
        stash_type=x.dtype.accumulator.code,
    )


@pattern(_normalized, flag="fuse-rms-norm", optional=True)
def fuse_rms_norm(x: Tensor, epsilon: Tensor, scale: Tensor | None, *, matched: Match) -> Tensor:
    """RMSNormalization, from ReduceMean and arithmetic"""
    axis = _first_axis(x, matched)
    return ops.onnx(
        "RMSNormalization",
        x,
        _along(scale, x, axis),
        axis=axis,
        epsilon=number(epsilon),
        stash_type=x.dtype.accumulator.code,
    )


def _first_axis(x: Tensor, matched: Match) -> int:
    """Of the trailing axes, which every mean must be over."""
    reduced = [list(range(2, x.rank)) for _ in matched.all("GlobalAveragePool")]
    for node in matched.all("ReduceMean"):
        axes = node.inputs[1] if len(node.inputs) > 1 else None
        only_if(axes is None or axes.is_constant, "the axes are known only at run time")
        listed = node.attributes.get("axes") if axes is None else axes.ints()
        reduced.append(sorted(x.axis(axis) for axis in listed or ()))
    first = x.rank - len(reduced[0])
    only_if(
        first < x.rank and all(axes == list(range(first, x.rank)) for axes in reduced),
        "the means are not all over the last axes",
    )
    return first


def _along(parameter: Tensor | None, x: Tensor, axis: int) -> Tensor:
    """A scale or bias, in the shape of the axes that are normalised."""
    shape = x.shape[axis:]
    if parameter is None:
        return ops.full(shape, 1, x.dtype)
    sizes = [*[1] * (x.rank - parameter.rank), *parameter.shape]
    fits = len(sizes) == x.rank and all(
        size == 1 or (i >= axis and size == x.shape[i]) for i, size in enumerate(sizes)
    )
    only_if(fits, f"{parameter} does not lie along the axes that are normalised")
    return ops.broadcast_to(parameter.reshape(sizes[axis:]), shape)
