"""A constant factor or term for each channel, moved into the convolution before it.

(conv(x, w) + b) · f + t = conv(x, w · f) + (b · f + t)

BatchNormalization has f = scale / √(var + epsilon) and t = bias - mean · f.
"""

from __future__ import annotations

import numpy as np

from tmpatch import Match, Tensor, Term, match, ops, pattern
from tmpatch_passes.patterns.common import only_if

_FLAG = "fold-into-conv"
# An infinite weight would make NaN of the padding, and of sums of both signs. This leaves room for any real one.
_LARGEST_FACTOR = 2.0**32


def _convolution(x: Term, w: Term, b: Term) -> Term:
    return match.Conv(x, w, b) | match.ConvTranspose(x, w, b)


@pattern(
    lambda x, w, b, scale, bias, mean, var: match.BatchNormalization(
        _convolution(x, w, b), scale, bias, mean, var
    ),
    flag=_FLAG,
    optional=True,
)
def fold_batch_norm(
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    epsilon: float,
    is_test: int = 1,
    training_mode: int = 0,
    matched: Match,
) -> Tensor:
    """BatchNormalization, Mul and Add, folded into the convolution before them"""
    only_if(
        is_test and not training_mode and len(matched["BatchNormalization"].results) == 1,
        "it is in training mode",
    )
    parameters = scale, bias, mean, var
    only_if(all(p.is_constant and p.rank == 1 for p in parameters), "its parameters are not constant vectors")
    scales, biases, means, variances = (p.numpy().astype(np.float64) for p in parameters)
    with np.errstate(all="ignore"):
        factors = scales / np.sqrt(variances + epsilon)
        return _folded(matched, x, w, b, factors, biases - means * factors)


@pattern(lambda x, w, b, factor: _convolution(x, w, b) * factor, flag=_FLAG, optional=True)
def fold_mul(x: Tensor, w: Tensor, b: Tensor | None, factor: Tensor, *, matched: Match) -> Tensor:
    """BatchNormalization, Mul and Add, folded into the convolution before them"""
    return _folded(matched, x, w, b, _per_channel(factor, x.rank), None)


@pattern(lambda x, w, b, term: _convolution(x, w, b) + term, flag=_FLAG, optional=True)
def fold_add(x: Tensor, w: Tensor, b: Tensor | None, term: Tensor, *, matched: Match) -> Tensor:
    """BatchNormalization, Mul and Add, folded into the convolution before them"""
    return _folded(matched, x, w, b, None, _per_channel(term, x.rank))


def _per_channel(x: Tensor, rank: int) -> np.ndarray:
    sizes = [*[1] * (rank - x.rank), *x.shape]
    only_if(x.is_constant and len(sizes) == rank and x.size == sizes[1])
    return x.numpy().ravel()


def _folded(
    matched: Match,
    x: Tensor,
    w: Tensor,
    b: Tensor | None,
    factors: np.ndarray | None,
    terms: np.ndarray | None,
) -> Tensor:
    only_if(not w.dtype.is_half, "the new weights would be rounded to 16 bits")
    node = matched["Conv" if "Conv" in matched else "ConvTranspose"]
    channels = node.results[0].shape[1]
    only_if(isinstance(channels, int) and w.is_static, "the weights' shape is dynamic")

    def vector(values: np.ndarray) -> Tensor:
        only_if(values.size in (1, channels), "the convolution's one channel is broadcast")
        return ops.constant(np.broadcast_to(values, channels), w.dtype)

    if factors is not None:
        only_if(w.is_constant, "the weights are computed at run time")
        only_if((abs(factors) <= _LARGEST_FACTOR).all(), "a factor is huge, or not a number")
        factor, taps = vector(factors), [1] * (w.rank - 2)
        if "Conv" in matched:
            w = w * factor.reshape([channels, 1, *taps])
        else:
            group = node.attributes["group"]
            by_group = w.reshape([group, w.shape[0] // group, *w.shape[1:]])
            w = (by_group * factor.reshape([group, 1, w.shape[1], *taps])).reshape(w.shape)
        b = None if b is None else b * factor
    if terms is not None:
        b = vector(terms) if b is None else b + vector(terms)
    return node(x, w, b)
