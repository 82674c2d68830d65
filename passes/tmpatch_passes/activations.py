"""Activation functions."""

from __future__ import annotations

import math

from tmpatch import InvalidModel, Tensor, leave_to_stock, ops
from tmpatch_passes.stock import broadcasts_statically, family

rules = family("repair-onnx-activations", "Activation functions, plain and gated")

_HALF = "stock rounds every step in small floats"
_NO_CONVERTER = "stock has no converter"


def _on(op: str, values: str, attributes: str = "") -> str:
    count = values.count(",") + 1
    return f"(float[{count}] x = {{{values}}}) => (float[{count}] y) {{ y = {op}{attributes}(x) }}"


@rules.rule("Relu", (1, 6, 13, 14), reason="stock is right on floats only")
def relu(x: Tensor) -> Tensor:
    leave_to_stock(x.dtype.is_float)
    return ops.where(x < 0, 0, x)


@rules.rule("LeakyRelu", (1, 6, 16), reason=_HALF)
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    leave_to_stock(not x.dtype.is_half)
    return ops.where(x < 0, x.widen() * alpha, x)


@rules.rule(
    "PRelu",
    (7, 9, 16),
    reason="stock does not broadcast a dynamic dim that turns out to be 1, and mishandles integers",
    witness="(float[3] x = {-1, 2, -3}, float[N] slope = {2}) => (float[3] y) { y = PRelu(x, slope) }",
)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    leave_to_stock(x.dtype.is_float and broadcasts_statically(x, slope))
    return ops.with_shape(ops.where(x < 0, x * slope, x), x.shape)


@rules.rule("PRelu", (1, 6), reason="stock aligns a slope for each channel with the last axis")
def prelu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    if slope.size == 1:
        return ops.onnx("PRelu", x, slope.reshape([]))
    return ops.onnx("PRelu", x, slope.reshape([-1, *[1] * (x.rank - 2)]) if slope.rank == 1 else slope)


@rules.rule("Elu", (1, 6, 22), reason=_HALF)
def elu(x: Tensor, *, alpha: float) -> Tensor:
    leave_to_stock(not x.dtype.is_half)
    return ops.where(x < 0, alpha * ops.expm1(x.widen()), x)


@rules.rule("Selu", (1, 6, 22), reason=_HALF)
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@rules.rule("Celu", (12, 28), reason=_HALF)
def celu(x: Tensor, *, alpha: float) -> Tensor:
    leave_to_stock(not x.dtype.is_half)
    return ops.where(x < 0, alpha * ops.expm1(x.widen() / alpha), x)


@rules.rule("ThresholdedRelu", (10, 22), reason=_HALF)
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    leave_to_stock(not x.dtype.is_half)
    return ops.where(x.widen() > alpha, x, 0)


@rules.rule("Shrink", 9, reason="stock is right on float32 only")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    leave_to_stock(x.dtype is ops.F32)
    wide = x.widen() if x.dtype.is_float else x.to(ops.F64)
    return ops.where(wide < -lambd, wide + bias, ops.where(wide > lambd, wide - bias, 0)).to(x.dtype)


@rules.rule("HardSigmoid", (1, 6, 22), reason=_HALF)
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    leave_to_stock(not x.dtype.is_half)
    return ops.clip(x.widen() * alpha + beta, 0, 1)


@rules.rule("HardSwish", (14, 22), reason=_HALF)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@rules.rule("Softsign", (1, 22), reason="stock skips it below opset 22")
def softsign(x: Tensor) -> Tensor:
    leave_to_stock(not x.dtype.is_half)
    return x / (1 + abs(x.widen()))


@rules.rule("Softplus", (1, 22), reason="stock overflows for large inputs", witness=_on("Softplus", "100"))
def softplus(x: Tensor) -> Tensor:
    x = x.widen()
    return ops.maximum(x, 0) + ops.log1p(ops.exp(-abs(x)))


@rules.rule("Mish", (18, 22), reason=_HALF)
def mish(x: Tensor) -> Tensor:
    leave_to_stock(not x.dtype.is_half)
    return x * ops.tanh(softplus(x))


@rules.rule(
    "Gelu",
    20,
    reason="stock's tanh form is off in the fourth digit, and it has no erf for some types",
    witness="(double[2] x) => (double[2] y) { y = Gelu(x) }",
)
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    if approximate not in ("none", "tanh"):
        raise InvalidModel(f"approximate must be none or tanh, not {approximate!r}")
    leave_to_stock(x.dtype is ops.F32 and approximate == "none")
    x = x.widen()
    if approximate == "tanh":
        return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


@rules.rule("Swish", 24, reason=_NO_CONVERTER, witness=_on("Swish", "-1, 2", "<alpha=2.0>"))
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return x * ops.sigmoid(x.widen() * alpha)


@rules.rule(
    "SwiGLU",
    28,
    reason=_NO_CONVERTER,
    witness="(float[3] a, float[3] b) => (float[3] y) { y = SwiGLU(a, b) }",
)
def swiglu(gate: Tensor, value: Tensor, *, alpha: float) -> Tensor:
    return swish(gate, alpha=alpha) * ops.with_shape(value, gate.shape)


@rules.rule(
    "GeGLU", 29, reason=_NO_CONVERTER, witness="(float[3] a, float[3] b) => (float[3] y) { y = GeGLU(a, b) }"
)
def geglu(gate: Tensor, value: Tensor, *, approximate: str) -> Tensor:
    return ops.onnx("Gelu", gate.widen(), approximate=approximate) * ops.with_shape(value, gate.shape)
