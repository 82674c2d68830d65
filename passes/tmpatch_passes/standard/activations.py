"""Activation functions."""

from __future__ import annotations

import math

from tmpatch import InvalidModel, RuleSet, Tensor, ops
from tmpatch_passes.lib.activations import rectified, within_unit

rules = RuleSet("decompose-onnx-activations", "Activation functions, plain and gated")


@rules.rule("Relu", (1, 6, 13, 14))
def relu(x: Tensor) -> Tensor:
    return rectified(x)


@rules.rule("LeakyRelu", (1, 6, 16))
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return ops.where(x <= 0, x.widen() * alpha, x)


@rules.rule("PRelu", (7, 9, 16))
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return ops.with_shape(ops.where(x <= 0, x * slope, x), x.shape)


@rules.rule("PRelu", (1, 6))
def prelu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    if slope.size == 1:
        return ops.onnx("PRelu", x, slope.reshape([]))
    return ops.onnx("PRelu", x, slope.reshape([-1, *[1] * (x.rank - 2)]) if slope.rank == 1 else slope)


@rules.rule("Elu", (1, 6, 22))
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return ops.where(x <= 0, alpha * ops.expm1(x.widen()), x)


@rules.rule("Selu", (1, 6, 22))
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@rules.rule("Celu", (12, 28))
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return ops.maximum(x, 0) + ops.minimum(alpha * ops.expm1(x.widen() / alpha), 0)


@rules.rule("ThresholdedRelu", (10, 22))
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return ops.where(x.widen() > alpha, x, 0)


@rules.rule("Shrink", 9)
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    wide = x.widen() if x.dtype.is_float else x.to(ops.F64)
    return ops.where(wide < -lambd, wide + bias, ops.where(wide > lambd, wide - bias, 0)).to(x.dtype)


@rules.rule("HardSigmoid", (1, 6, 22))
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return within_unit(x.widen() * alpha + beta)


@rules.rule("HardSwish", (14, 22))
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@rules.rule("Softsign", (1, 22))
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x.widen()))


@rules.rule("Softplus", (1, 22))
def softplus(x: Tensor) -> Tensor:
    x = x.widen()
    return ops.maximum(x, 0) + ops.log1p(ops.exp(-abs(x)))


@rules.rule("Mish", (18, 22))
def mish(x: Tensor) -> Tensor:
    return x * ops.tanh(softplus(x))


@rules.rule("Gelu", 20)
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    if approximate not in ("none", "tanh"):
        raise InvalidModel(f"approximate must be none or tanh, not {approximate!r}")
    x = x.widen()
    if approximate == "tanh":
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


@rules.rule("Swish", 24)
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return x * ops.sigmoid(x.widen() * alpha)


@rules.rule("SwiGLU", 28)
def swiglu(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    return swish(gate, alpha=alpha) * ops.with_shape(value, gate.shape)


@rules.rule("GeGLU", 29)
def geglu(gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    return ops.onnx("Gelu", gate.widen(), approximate=approximate) * ops.with_shape(value, gate.shape)
