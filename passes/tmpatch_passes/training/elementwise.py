"""The gradients of activations and of other elementwise ops, and the sums that undo broadcasting."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Size, Tensor, ops
from tmpatch_passes.lib.statistics import log_softmax_gradient
from tmpatch_passes.lib.training import gradient_of, training_family

rules = training_family()


@rules.rule("ReluGrad", 1)
def relu_grad(g: Tensor, x: Tensor) -> Tensor:
    return gradient_of("Relu", g, x)


@rules.rule("LeakyReluGrad", 1)
def leaky_relu_grad(g: Tensor, y: Tensor, *, alpha: float = 0.01) -> Tensor:
    return gradient_of("LeakyRelu", g, y, alpha=alpha)


@rules.rule("SigmoidGrad", 1)
def sigmoid_grad(g: Tensor, y: Tensor) -> Tensor:
    return g * y * (1 - y)


@rules.rule("TanhGrad", 1)
def tanh_grad(g: Tensor, y: Tensor) -> Tensor:
    return g * (1 - y * y)


@rules.rule("SinGrad", 9, domain="")
def sin_grad(g: Tensor, x: Tensor) -> Tensor:
    return gradient_of("Sin", g, x)


@rules.rule("GeluGrad", 1)
@rules.rule("BiasGeluGrad_dX", 1, name="bias_gelu_grad")
def gelu_grad(g: Tensor, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gradient_of("Gelu", g, x if bias is None else x + bias)


@rules.rule("FastGeluGrad", 1)
@rules.rule("BiasFastGeluGrad_dX", 1, name="bias_fast_gelu_grad")
def fast_gelu_grad(g: Tensor, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gradient_of("FastGelu", g, x, bias, domain="com.microsoft")


@rules.rule("QuickGeluGrad", 1)
def quick_gelu_grad(g: Tensor, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return gradient_of("QuickGelu", g, x, alpha=alpha, domain="com.microsoft")


@rules.rule("SoftmaxGrad_13", 1)
def softmax_grad(g: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return (y * (g - (g.widen() * y).sum(axis, keepdims=True))).to(y.dtype)


@rules.rule("LogSoftmaxGrad_13", 1)
def log_softmax_grad(g: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    return log_softmax_gradient(g, y, axis=axis)[0].to(y.dtype)


def _flattened(x: Tensor, axis: int) -> Tensor:
    return x.reshape([*x.shape[: x.axis(axis)], ops.product(x.shape[axis:])])


@rules.rule("SoftmaxGrad", 1)
def softmax_grad_of_flattened(g: Tensor, y: Tensor, *, axis: int = 1) -> Tensor:
    return softmax_grad(_flattened(g, axis), _flattened(y, axis)).reshape(y.shape)


@rules.rule("LogSoftmaxGrad", 1)
def log_softmax_grad_of_flattened(g: Tensor, y: Tensor, *, axis: int = 1) -> Tensor:
    return log_softmax_grad(_flattened(g, axis), _flattened(y, axis)).reshape(y.shape)


@rules.rule("DivGrad", 1)
def div_grad(g: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
    return ops.backward(Tensor.__truediv__, [a, b], g)


@rules.rule("DropoutGrad", 1)
def dropout_grad(
    g: Tensor,
    kept: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
) -> Tensor:
    share = 1 - (ops.constant(0.5) if ratio is None else ratio.reshape([]).widen())
    training = False if training_mode is None else training_mode.reshape([])
    return ops.where(ops.with_shape(kept, g.shape), g / ops.where(training, share, 1), 0).to(g.dtype)


@rules.rule("FakeQuant", 1)
def fake_quant(
    x: Tensor, scale: Tensor, zero: Tensor, *, quant_min: int = 0, quant_max: int = 255
) -> list[Tensor]:
    """The rounded values, and which of them lie within the range."""
    scale, zero = scale.reshape([]), zero.reshape([])
    codes = ops.rint(x / scale) + zero
    return [
        (ops.clip(codes, quant_min, quant_max) - zero) * scale,
        (codes >= quant_min) & (codes <= quant_max),
    ]


@rules.rule("FakeQuantGrad", 1)
def fake_quant_grad(g: Tensor, is_within: Tensor) -> Tensor:
    return ops.where(ops.with_shape(is_within, g.shape), g, 0)


@rules.rule("Scale", 1, name="scale_by_tensor")
def scale(x: Tensor, factor: Tensor, *, scale_down: int = 0) -> Tensor:
    factor = factor.reshape([]).to(x.dtype.accumulator)
    return (x / factor if scale_down else x * factor).to(x.dtype)


@rules.rule("BroadcastGradientArgs", 1)
def broadcast_gradient_args(a: Tensor, b: Tensor) -> list[Tensor]:
    """For each of two shapes, the axes along which it is broadcast to the other, from the last to the first."""
    shapes = a.ints(), b.ints()
    rank = max(map(len, shapes))

    def stretched(own: Sequence[Size], other: Sequence[Size]) -> Tensor:
        pairs = zip(own[::-1], [*other[::-1], *[1] * rank])
        flags = [ops.equal(m, 1) * (1 - ops.equal(n, 1)) * (m != n) for m, n in pairs] + [1] * (
            rank - len(own)
        )
        return rank - 1 - ops.flatnonzero(ops.constant(flags, ops.I64) > 0)

    return [stretched(*shapes), stretched(*shapes[::-1])]


@rules.rule("ReduceSumTraining", 1)
def reduce_sum_training(
    x: Tensor, axes: Tensor, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    y: Tensor = ops.onnx("ReduceSum", x, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)
    return y
