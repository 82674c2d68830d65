"""What stock gets right and wrong of the ops in `standard/activations.py`."""

from __future__ import annotations

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.common import NO_CONVERTER, WIDE_FLOATS, broadcasts_statically
from tmpatch_passes.targets.linalg.target import linalg

_HALF = "stock rounds every step in 16-bit floats, and then terms cancel"


def _on(op: str, values: str, attributes: str = "") -> str:
    count = values.count(",") + 1
    return f"(float[{count}] x = {{{values}}}) => (float[{count}] y) {{ y = {op}{attributes}(x) }}"


def _on_float16(op: str, attributes: str = "", scale: int = 1) -> str:
    return f"""(float[256] x) => (float16[256] y) <float k = {{{scale}}}>
        {{ wide = Mul(x, k) half = Cast<to=10>(wide) y = {op}{attributes}(half) }}"""


def _rounds_little(x: Tensor, factor: float) -> bool:
    """Whether stock's rounding of each step stays in the last places, once multiplied by `factor`."""
    return not x.dtype.is_half or 0 < factor <= 2


linalg.converts_always("Relu", "LeakyRelu", "ThresholdedRelu", "HardSwish", "Softsign")


@linalg.converts("PRelu", versions=(7, 9, 16))
def prelu(x: Tensor, slope: Tensor) -> bool:
    return not x.dtype.is_unsigned and broadcasts_statically(x, slope)


linalg.fault(
    "PRelu",
    "stock does not broadcast a dynamic dim that turns out to be 1, and takes unsigned integers as signed",
    witness="(float[3] x = {-1, 2, -3}, float[n1] slope = {2}) => (float[3] y) { y = PRelu(x, slope) }",
    rule="prelu",
)
linalg.fault(
    "PRelu",
    "stock aligns a slope for each channel with the last axis",
    witness="(float[1,2,3] x, float[2] slope) => (float[1,2,3] y) { y = PRelu(x, slope) }",
    rule="prelu_by_channel",
)


@linalg.converts("Elu", "Celu")
def elu(x: Tensor, *, alpha: float) -> bool:
    return _rounds_little(x, alpha)


linalg.fault("Elu", _HALF, witness=_on_float16("Elu", "<alpha=100.0>"))


@linalg.converts("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> bool:
    return _rounds_little(x, alpha) and _rounds_little(x, alpha * gamma)


linalg.fault("Selu", _HALF, witness=_on_float16("Selu", "<gamma=100.0>"))
linalg.fault("Celu", _HALF, witness=_on_float16("Celu", "<alpha=100.0>"))


@linalg.converts("Shrink")
def shrink(x: Tensor) -> bool:
    return x.dtype in WIDE_FLOATS


linalg.fault(
    "Shrink",
    "stock does not convert it on integers, and rounds its attributes in 16-bit floats",
    witness="(int32[3] x = {-3, 0, 3}) => (int32[3] y) { y = Shrink(x) }",
)


@linalg.converts("HardSigmoid")
def hard_sigmoid(x: Tensor, *, beta: float) -> bool:
    return not x.dtype.is_half or abs(beta) <= 1


linalg.fault(
    "HardSigmoid",
    _HALF,
    witness="""(float[3] x = {-98.4375, -98.875, -99.5625}) => (float16[3] y)
        { half = Cast<to=10>(x) y = HardSigmoid<alpha=0.3, beta=30.0>(half) }""",
)
linalg.fault(
    "Softsign",
    "stock skips it below opset 22",
    witness="(float[2] x = {-1, 3}) => (float[2] y) { y = Softsign(x) }",
    opset=13,
)


@linalg.converts("Softplus", "Mish")
def softplus(x: Tensor) -> bool:
    return not x.dtype.is_half and not x.is_constant


linalg.fault(
    "Softplus",
    "stock crashes while it folds a small constant",
    witness="() => (float16[2] y) <float[2] x = {1, 2}> { half = Cast<to=10>(x) y = Softplus(half) }",
)
linalg.fault("Mish", _HALF, witness=_on_float16("Mish", scale=5))


@linalg.converts("Gelu")
def gelu(x: Tensor, *, approximate: str) -> bool:
    return x.dtype is ops.F32 and approximate == "none"


linalg.fault(
    "Gelu",
    "a constant of stock's tanh form is off in the fourth digit, and its erf form is right on float32 only",
    witness="""(float[1] x = {-3}) => (float[1] y) <float k = {1000}>
        { g = Gelu<approximate="tanh">(x) y = Mul(g, k) }""",
)
linalg.fault("Swish", NO_CONVERTER, witness=_on("Swish", "-1, 2", "<alpha=2.0>"))
linalg.fault("SwiGLU", NO_CONVERTER, witness="(float[3] a, float[3] b) => (float[3] y) { y = SwiGLU(a, b) }")
linalg.fault("GeGLU", NO_CONVERTER, witness="(float[3] a, float[3] b) => (float[3] y) { y = GeGLU(a, b) }")
