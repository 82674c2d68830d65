"""Activation functions."""

from __future__ import annotations

import math

from tmpatch import InvalidModel, Tensor, leave_to_stock, ops
from tmpatch_passes.lib.stock import ONLY_TYPES, broadcasts_statically, family

rules = family("repair-onnx-activations", "Activation functions, plain and gated")

_HALF = "stock rounds every step in 16-bit floats, and then terms cancel"
_NO_CONVERTER = "stock has no converter"


def _on(op: str, values: str, attributes: str = "") -> str:
    count = values.count(",") + 1
    return f"(float[{count}] x = {{{values}}}) => (float[{count}] y) {{ y = {op}{attributes}(x) }}"


def _on_float16(op: str, attributes: str = "", scale: int = 1) -> str:
    return f"""(float[256] x) => (float16[256] y) <float k = {{{scale}}}>
        {{ wide = Mul(x, k) half = Cast<to=10>(wide) y = {op}{attributes}(half) }}"""


def _rounds_little(x: Tensor, factor: float) -> bool:
    """Whether stock's rounding of each step stays in the last places, once multiplied by `factor`."""
    return not x.dtype.is_half or 0 < factor <= 2


@rules.rule("Relu", (1, 6, 13, 14), reason=ONLY_TYPES)
def relu(x: Tensor) -> Tensor:
    leave_to_stock()
    return ops.where(x < 0, 0, x)


@rules.rule("LeakyRelu", (1, 6, 16), reason=ONLY_TYPES)
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    leave_to_stock()
    return ops.where(x < 0, x.widen() * alpha, x)


@rules.rule(
    "PRelu",
    (7, 9, 16),
    reason="stock does not broadcast a dynamic dim that turns out to be 1, and takes unsigned integers as signed",
    witness="(float[3] x = {-1, 2, -3}, float[n1] slope = {2}) => (float[3] y) { y = PRelu(x, slope) }",
)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    leave_to_stock(not x.dtype.is_unsigned and broadcasts_statically(x, slope))
    return ops.with_shape(ops.where(x < 0, x * slope, x), x.shape)


@rules.rule(
    "PRelu",
    (1, 6),
    reason="stock aligns a slope for each channel with the last axis",
    witness="(float[1,2,3] x, float[2] slope) => (float[1,2,3] y) { y = PRelu(x, slope) }",
)
def prelu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    if slope.size == 1:
        return ops.onnx("PRelu", x, slope.reshape([]))
    return ops.onnx("PRelu", x, slope.reshape([-1, *[1] * (x.rank - 2)]) if slope.rank == 1 else slope)


@rules.rule("Elu", (1, 6, 22), reason=_HALF, witness=_on_float16("Elu", "<alpha=100.0>"))
def elu(x: Tensor, *, alpha: float) -> Tensor:
    leave_to_stock(_rounds_little(x, alpha))
    return ops.where(x < 0, alpha * ops.expm1(x.widen()), x)


@rules.rule("Selu", (1, 6, 22), reason=_HALF, witness=_on_float16("Selu", "<gamma=100.0>"))
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    leave_to_stock(_rounds_little(x, alpha * gamma))
    return gamma * elu(x, alpha=alpha)


@rules.rule("Celu", (12, 28), reason=_HALF, witness=_on_float16("Celu", "<alpha=100.0>"))
def celu(x: Tensor, *, alpha: float) -> Tensor:
    leave_to_stock(_rounds_little(x, alpha))
    return ops.where(x < 0, alpha * ops.expm1(x.widen() / alpha), x)


@rules.rule("ThresholdedRelu", (10, 22), reason=ONLY_TYPES)
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    leave_to_stock()
    return ops.where(x.widen() > alpha, x, 0)


@rules.rule(
    "Shrink",
    9,
    reason="stock does not convert it on integers, and rounds its attributes in 16-bit floats",
    witness="(int32[3] x = {-3, 0, 3}) => (int32[3] y) { y = Shrink(x) }",
)
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    leave_to_stock(x.dtype in (ops.F32, ops.F64))
    wide = x.widen() if x.dtype.is_float else x.to(ops.F64)
    return ops.where(wide < -lambd, wide + bias, ops.where(wide > lambd, wide - bias, 0)).to(x.dtype)


@rules.rule(
    "HardSigmoid",
    (1, 6, 22),
    reason=_HALF,
    witness="""(float[3] x = {-98.4375, -98.875, -99.5625}) => (float16[3] y)
        { half = Cast<to=10>(x) y = HardSigmoid<alpha=0.3, beta=30.0>(half) }""",
)
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    leave_to_stock(not x.dtype.is_half or abs(beta) <= 1)
    return ops.clip(x.widen() * alpha + beta, 0, 1)


@rules.rule("HardSwish", (14, 22), reason=ONLY_TYPES)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@rules.rule(
    "Softsign",
    (1, 22),
    reason="stock skips it below opset 22",
    witness="(float[0] x) => (float[0] y) { y = Softsign(x) }",
    witness_opset=13,
)
def softsign(x: Tensor) -> Tensor:
    leave_to_stock()
    return x / (1 + abs(x.widen()))


@rules.rule(
    "Softplus",
    (1, 22),
    reason="stock crashes while it folds a small constant",
    witness="() => (float16[2] y) <float[2] x = {1, 2}> { half = Cast<to=10>(x) y = Softplus(half) }",
)
def softplus(x: Tensor) -> Tensor:
    leave_to_stock(not x.dtype.is_half and not x.is_constant)
    x = x.widen()
    return ops.maximum(x, 0) + ops.log1p(ops.exp(-abs(x)))


@rules.rule("Mish", (18, 22), reason=_HALF, witness=_on_float16("Mish", scale=5))
def mish(x: Tensor) -> Tensor:
    leave_to_stock(not x.dtype.is_half)
    return x * ops.tanh(softplus(x))


@rules.rule(
    "Gelu",
    20,
    reason="a constant of stock's tanh form is off in the fourth digit, and its erf form is right on float32 only",
    witness="""(float[1] x = {-3}) => (float[1] y) <float k = {1000}>
        { g = Gelu<approximate="tanh">(x) y = Mul(g, k) }""",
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
