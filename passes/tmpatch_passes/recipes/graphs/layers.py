"""Steps that are layers of a network."""

from __future__ import annotations

import numpy as np

from tmpatch.testing import GraphDraw, Value, require
from tmpatch_passes.recipes.graphs.growth import partner, step, width
from tmpatch_passes.recipes.graphs.sizes import any_axis, dim, scalar_dim, shape_of, traced_dim


@step(4, ranks=(1, 4))
def linear(d: GraphDraw, x: Value) -> Value:
    inner, outer = width(d, x), d.pick(1, 2, 4, 6, 8)
    if len(d.sizes(x)) == 2 and d.chance(0.6):
        return d.apply(
            "Gemm",
            x,
            d.weights(outer, inner),
            d.maybe(d.weights(outer), 0.8),
            transB=1,
            alpha=d.maybe(0.5, 0.2),
        )
    y = d.apply("MatMul", x, d.weights(inner, outer))
    return d.apply("Add", d.weights(outer), y) if d.chance() else y


@step(1.5, ranks=(1, 4), keeps_shape=True)
def square_linear(d: GraphDraw, x: Value) -> Value:
    return d.apply("Tanh", d.apply("MatMul", x, d.weights(width(d, x), width(d, x))))


@step(ranks=(2, 4))
def similarities(d: GraphDraw, x: Value) -> Value:
    rank, other = len(d.sizes(x)), d.pick(x, partner(d, x))
    if d.chance(0.3):
        batch = "ab"[: rank - 2]
        return d.apply("Einsum", x, other, equation=f"{batch}ik,{batch}jk->{batch}ij")
    swapped = d.apply("Transpose", other, perm=[*range(rank - 2), rank - 1, rank - 2])
    return d.apply("MatMul", *d.pick((x, swapped), (swapped, x)))


@step(2, ranks=(3, 3), keeps_shape=True)
def attention(d: GraphDraw, x: Value) -> Value:
    hidden = width(d, x)
    require(hidden % 2 == 0)
    leading = (0, 0) if d.chance(0.4) else (traced_dim(d, x, 0), traced_dim(d, x, 1))
    heads = d.apply("Reshape", x, shape_of(d, *leading, 2, d.pick(-1, hidden // 2, hidden // 2)))
    query, key = (d.apply("Transpose", heads, perm=perm) for perm in ([0, 2, 1, 3], [0, 2, 3, 1]))
    scores = d.apply("Mul", d.apply("MatMul", query, key), 0.35)
    if d.chance(0.35):
        positions = d.apply("Range", 0, scalar_dim(d, x, 1), 1)
        future = d.apply("Greater", positions, d.apply("Unsqueeze", positions, axes=[1]))
        scores = d.apply("Where", future, -1e4, scores)
    elif d.chance():
        scores = d.apply("Add", scores, d.apply("Unsqueeze", d.feed(d.sizes(x)[:2]), axes=[1, 2]))
    mixed = d.apply(
        "Transpose", d.apply("MatMul", d.apply("Softmax", scores, axis=3), query), perm=[0, 2, 1, 3]
    )
    return d.apply("Reshape", mixed, shape_of(d, *leading, hidden))


@step(2, ranks=(1, 5), keeps_shape=True)
def softmax(d: GraphDraw, x: Value) -> Value:
    return d.apply(d.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=any_axis(d, x))


@step(2, ranks=(2, 4), keeps_shape=True)
def layer_norm(d: GraphDraw, x: Value) -> Value:
    if d.opset >= 17 and d.chance(0.7):
        scale, bias = d.weights(width(d, x)), d.maybe(d.weights(width(d, x)), 0.8)
        return d.apply("LayerNormalization", x, scale, bias, epsilon=d.pick(1e-5, 1e-2))
    if d.chance(0.25):
        return d.apply("Div", x, d.apply("Clip", d.apply("ReduceL2", x, axes=[any_axis(d, x)]), 1e-3))
    centred = d.apply("Sub", x, d.apply("ReduceMean", x, axes=[-1])) if d.chance() else x
    variance = d.apply("ReduceMean", d.apply("Pow", centred, 2.0), axes=[-1])
    return d.apply("Div", centred, d.apply("Sqrt", d.apply("Add", variance, 1e-2)))


@step(2, ranks=(3, 4), keeps_shape=True)
def channel_norm(d: GraphDraw, x: Value) -> Value:
    channels = width(d, x, 1)
    scale, bias = d.weights(channels), d.weights(channels)
    if d.chance(0.6):
        return d.apply(
            "BatchNormalization", x, scale, bias, d.weights(channels), d.weights(channels, low=0.5, high=2)
        )
    if d.chance(0.6) or channels % 2:
        return d.apply("InstanceNormalization", x, scale, bias, epsilon=1e-2)
    groups = d.apply(
        "InstanceNormalization", d.apply("Reshape", x, [0, 2, -1]), d.weights(2), d.weights(2), epsilon=1e-2
    )
    return d.apply("Reshape", groups, d.apply("Shape", x))


def _fits(d: GraphDraw, x: Value, reach: int, pad: int) -> None:
    """The spec has no answer for a window that is longer than the padded input."""
    require(all(n and n + 2 * pad >= reach for size in d.sizes(x)[2:] for n in size))


@step(6, ranks=(3, 4))
def convolution(d: GraphDraw, x: Value) -> Value:
    channels, spatial = width(d, x, 1), len(d.sizes(x)) - 2
    group = d.pick(1, 1, 1, channels)
    filters, kernel, stride = (
        group * d.integer(1, 4 if group == 1 else 2),
        d.pick(1, 2, 3, 3),
        d.pick(1, 1, 2),
    )
    dilation = d.pick(1, 1, 1, 2)
    reach = dilation * (kernel - 1) + 1
    pad, same = d.pick(0, reach // 2, reach // 2), dilation == 1 and d.chance(0.15)
    _fits(d, x, reach, reach if same else pad)
    return d.apply(
        "Conv",
        x,
        d.weights(filters, channels // group, *[kernel] * spatial),
        d.maybe(d.weights(filters), 0.7),
        group=group,
        kernel_shape=d.maybe([kernel] * spatial, 0.8),
        strides=[stride] * spatial,
        dilations=[dilation] * spatial,
        pads=None if same else [pad] * 2 * spatial,
        auto_pad=d.pick("SAME_UPPER", "SAME_LOWER") if same else None,
    )


@step(ranks=(3, 4))
def upsample(d: GraphDraw, x: Value) -> Value:
    spatial = len(d.sizes(x)) - 2
    _fits(d, x, 1, 0)
    if d.chance(0.4):
        weights = d.weights(width(d, x, 1), d.integer(1, 3), *[d.pick(2, 3)] * spatial)
        return d.apply("ConvTranspose", x, weights, strides=[2] * spatial, pads=d.maybe([1, 0] * spatial))
    if spatial == 2 and d.chance(0.3):
        return d.apply(d.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2, mode=d.maybe("CRD"))
    scales, mode = np.array([1, 1, *[2] * spatial], np.float32), d.pick("nearest", "linear")
    return d.apply(
        "Resize",
        x,
        None if d.opset >= 13 else np.zeros(0, np.float32),
        scales,
        mode=mode,
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric"
        if mode == "nearest"
        else d.pick("half_pixel", "align_corners"),
    )


@step(4, ranks=(3, 4))
def pool(d: GraphDraw, x: Value) -> Value:
    spatial, kernel = len(d.sizes(x)) - 2, d.pick(2, 3)
    pad = d.pick(0, 1, 1)
    if d.chance(0.25):
        _fits(d, x, 1, 0)
        pooled = d.apply(d.pick("GlobalAveragePool", "GlobalMaxPool"), x)
        return d.apply("Mul", x, d.apply("Sigmoid", pooled)) if d.chance() else pooled
    _fits(d, x, kernel, pad)
    return d.apply(
        d.pick("MaxPool", "AveragePool"),
        x,
        kernel_shape=[kernel] * spatial,
        strides=d.maybe([d.pick(1, 2, 2)] * spatial, 0.8),
        pads=[pad] * 2 * spatial if pad else None,
        ceil_mode=d.flag(),
        count_include_pad=d.flag(),
    )


@step(1.5, ranks=(3, 3))
def recurrent(d: GraphDraw, x: Value) -> Value:
    # onnxruntime ends the process on an empty batch.
    require(all(all(size) for size in d.sizes(x)))
    op, hidden, directions = d.pick("LSTM", "LSTM", "GRU", "GRU", "RNN"), d.pick(2, 4), d.pick(1, 1, 2)
    rows = {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * hidden
    state = d.apply("ConstantOfShape", shape_of(d, directions, dim(d, x, 1), hidden)) if d.chance() else None
    weights = [d.weights(directions, rows, width(d, x)), d.weights(directions, rows, hidden)]
    every_step = d.chance(0.7)
    (y,) = d.results(
        x,
        *weights,
        d.maybe(d.weights(directions, 2 * rows)),
        None,
        state,
        op=op,
        outputs=[every_step, not every_step],
        hidden_size=hidden,
        direction="bidirectional" if directions == 2 else d.pick(None, None, "reverse"),
        linear_before_reset=d.flag(),
    )
    if not every_step:
        return y
    if directions == 1:
        return d.apply("Squeeze", y, axes=[1])
    return d.apply("Reshape", d.apply("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
