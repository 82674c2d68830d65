"""Normalisations, but for BatchNormalization in training mode."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import FLOATS, HALVES, Draw, recipe


def _data(d: Draw, shape: list[int]) -> np.ndarray:
    """Without ties: a variance of zero magnifies rounding errors past any tolerance."""
    dtype = d.dtype()
    return (d.distinct(shape, np.float64) * 2 + d.pick(0, 0, 0 if dtype in HALVES else 3)).astype(dtype)


def _epsilon(d: Draw) -> float | None:
    return d.pick(None, 1e-3, 0.5)


@recipe("BatchNormalization")
def batch_norm(d: Draw) -> None:
    shape = d.shape(2, empty=False)
    training = d.chance(0.4)
    spatial = d.pick(None, 1, 0) if d.version == 7 and not training else None
    each = shape[1:] if spatial == 0 else shape[1:2]
    x = _data(d, shape)
    scale, bias = d.values(each, d.dtype(1)), d.values(each, d.dtype(2))
    mean, var = d.values(each, d.dtype(3)), d.values(each, d.dtype(4), 0.5, 3)
    epsilon, momentum = _epsilon(d), d.maybe(0.75)
    outputs = 1 if not training else 3 if d.version >= 14 else 5
    d.results(
        x,
        scale,
        bias,
        mean,
        var,
        outputs=outputs,
        epsilon=epsilon,
        momentum=momentum,
        spatial=spatial,
        is_test=int(not training),
        training_mode=1 if training else d.maybe(0),
        consumed_inputs=[0, 0, 0, 1, 1],
    )
    if d.version >= 9 and outputs < 5:
        return
    wide, axes, kept = x.astype(float), (0, *range(2, x.ndim)), momentum or 0.9
    centre, spread = (
        (wide.mean(axes), wide.var(axes)) if training else (mean.astype(float), var.astype(float))
    )
    inverse = 1 / np.sqrt(spread + (epsilon or 1e-5))
    along = each + [1] * (x.ndim - 1 - len(each))
    y = (wide - centre.reshape(along)) * (inverse * scale).reshape(along) + bias.reshape(along)
    # The fifth output is the inverse standard deviation, as in onnxruntime.
    results = [y, mean * kept + centre * (1 - kept), var * kept + spread * (1 - kept), centre, inverse]
    d.expect(*(result.astype(x.dtype) for result in results[:outputs]))


@recipe("InstanceNormalization")
def instance_norm(d: Draw) -> None:
    shape = d.shape(*((4, 4) if d.version == 1 else (3, 5)), empty=False)
    shape[-1] = max(shape[-1], 2)
    d.node(
        _data(d, shape), d.values(shape[1:2], d.dtype()), d.values(shape[1:2], d.dtype()), epsilon=_epsilon(d)
    )


@recipe("GroupNormalization")
def group_norm(d: Draw) -> None:
    groups = d.integer(1, 3)
    shape = [d.integer(1, 2), groups * d.integer(1, 2), *d.integers(d.integer(1, 3), 2, 3)]
    d.node(
        _data(d, shape),
        d.values(shape[1:2], d.dtype()),
        d.values(shape[1:2], d.dtype()),
        epsilon=_epsilon(d),
        num_groups=groups,
        stash_type=d.maybe(1),
    )


@recipe("LayerNormalization RMSNormalization")
def layer_norm(d: Draw) -> None:
    shape = d.shape(1, empty=False)
    axis = d.maybe(d.axis(len(shape)), 0.7)
    normalized = shape[-1 if axis is None else axis :]
    x = _data(d, shape)
    scale, bias = (d.values(d.pick(normalized, d.broadcastable(normalized)), x.dtype) for _ in range(2))
    centred = d.op == "LayerNormalization"
    d.results(
        x,
        scale,
        d.maybe(bias) if centred else None,
        outputs=[True, centred and d.chance(0.3), centred and d.chance(0.3)],
        axis=axis,
        epsilon=_epsilon(d),
        stash_type=d.maybe(1),
    )


@recipe("MeanVarianceNormalization")
def mean_variance_norm(d: Draw) -> None:
    shape = [max(n, 2) for n in d.shape(1, 4, empty=False)]
    axes = d.axes(len(shape))
    d.dtype(
        among=FLOATS if d.version >= 29 else FLOATS[:1]
    )  # Earlier, onnx's checker rejects the other types.
    d.node(
        _data(d, shape),
        axes=d.maybe(axes) if len(shape) == 4 and d.version != 13 else axes,
        epsilon=_epsilon(d),
    )


@recipe("LpNormalization")
def lp_norm(d: Draw) -> None:
    shape = d.shape(1, empty=False)
    axis = d.integer(-len(shape), len(shape) - 1)
    d.node(d.values(shape, d.dtype(among=FLOATS)), axis=d.maybe(axis, 0.7), p=d.pick(None, 1, 2))
