"""Mathematical functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

from tmpatch import Tensor, leave_to_stock, ops
from tmpatch_passes.lib.stock import ONLY_TYPES, family

rules = family("repair-onnx-functions", "Mathematical functions of one tensor")


def _plain(
    op: str, versions: tuple[int, ...], formula: Callable[[Tensor], Tensor], skipped: int | None = None
) -> None:
    """`skipped` is an opset at which stock does not convert the op."""

    @rules.rule(
        op,
        versions,
        name=op.lower(),
        reason="stock skips old opsets" if skipped else ONLY_TYPES,
        witness=f"(float[0] x) => (float[0] y) {{ y = {op}(x) }}" if skipped else None,
        witness_opset=skipped,
    )
    def function(x: Tensor) -> Tensor:
        leave_to_stock(x.dtype.is_float)
        return formula(x).to(x.dtype)


_plain("Exp", (1, 6, 13), ops.exp, skipped=1)
_plain("Log", (1, 6, 13), ops.log)
_plain("Sqrt", (1, 6, 13), ops.sqrt)
_plain("Floor", (1, 6, 13), ops.floor, skipped=11)
_plain("Ceil", (1, 6, 13), ops.ceil, skipped=11)
_plain("Round", (11, 22), ops.rint)
_plain("Tanh", (1, 6, 13), ops.tanh)
_plain("Sigmoid", (1, 6, 13), ops.sigmoid)
_plain("Sin", (7, 22), ops.sin)
_plain("Cos", (7, 22), ops.cos)
_plain("Tan", (7, 22), ops.tan)
_plain("Asin", (7, 22), ops.asin)
_plain("Acos", (7, 22), ops.acos)
_plain("Atan", (7, 22), ops.atan)


@rules.rule(
    "Abs",
    (1, 6, 13),
    name="abs",
    reason="stock takes unsigned integers as signed",
    witness="(uint8[2] x = {200, 9}) => (uint8[2] y) { y = Abs(x) }",
)
def absolute(x: Tensor) -> Tensor:
    leave_to_stock(not x.dtype.is_unsigned)
    return abs(x)


@rules.rule(
    "Erf",
    (9, 13),
    reason="stock skips opset 9, and its CPU pipeline has no erf for float64 or bfloat16",
    witness="(double[2] x) => (double[2] y) { y = Erf(x) }",
)
def erf(x: Tensor) -> Tensor:
    leave_to_stock(x.dtype in (ops.F32, ops.F16))
    return ops.erf(x).to(x.dtype)


@rules.rule(
    "Neg",
    (1, 6, 13),
    reason="stock negates integers through a float",
    witness="(int32[1] x = {2147483647}) => (int32[1] y) { y = Neg(x) }",
)
def neg(x: Tensor) -> Tensor:
    leave_to_stock(x.dtype.is_float)
    return -x


@rules.rule(
    "Sign",
    (9, 13),
    reason="stock turns NaN into a number",
    witness="(float[2] x = {nan, -2}) => (float[2] y) { y = Sign(x) }",
)
def sign(x: Tensor) -> Tensor:
    leave_to_stock(x.dtype.kind == "signed")
    return ops.where(x > 0, 1, x if x.dtype.is_unsigned else ops.where(x < 0, -1, x))


@rules.rule(
    "Reciprocal",
    (1, 6, 13),
    reason="stock aborts at run time on 0 and NaN",
    witness="(float[2] x = {0, 2}) => (float[2] y) { y = Reciprocal(x) }",
)
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x.widen()


@rules.rule(
    "Log1p",
    29,
    reason="stock has no converter",
    witness="(float[1] x = {2}) => (float[1] y) { y = Log1p(x) }",
)
def log1p(x: Tensor) -> Tensor:
    return ops.log1p(x)


@rules.rule(
    "Expm1",
    29,
    reason="stock has no converter",
    witness="(float[1] x = {2}) => (float[1] y) { y = Expm1(x) }",
)
def expm1(x: Tensor) -> Tensor:
    return ops.expm1(x)


def _half_exp(x: Tensor) -> Tensor:
    """exp(x) / 2, which is finite for a little longer than exp(x)."""
    root = ops.exp(x / 2)
    return root / 2 * root


@rules.rule("Cosh", (9, 22), reason=ONLY_TYPES)
def cosh(x: Tensor) -> Tensor:
    leave_to_stock()
    return _half_exp(x.widen()) + _half_exp(-x.widen())


@rules.rule("Sinh", (9, 22), reason=ONLY_TYPES)
def sinh(x: Tensor) -> Tensor:
    leave_to_stock()
    x = x.widen()
    return ops.where(abs(x) < 1, (ops.expm1(x) - ops.expm1(-x)) / 2, _half_exp(x) - _half_exp(-x))


# From here on, x * x swamps 1 even in float64, and would soon overflow in float32.
_LARGE = 1e9


@rules.rule(
    "Asinh",
    (9, 22),
    reason="stock is right on its own CPU pipeline, so there is no witness, but IREE's formula cancels below -100",
)
def asinh(x: Tensor) -> Tensor:
    a = abs(x.widen())
    magnitude = ops.where(
        a > _LARGE, ops.log(a) + math.log(2), ops.log1p(a + a * a / (1 + ops.sqrt(1 + a * a)))
    )
    return ops.where(x < 0, -magnitude, magnitude)


@rules.rule("Acosh", (9, 22), reason=ONLY_TYPES)
def acosh(x: Tensor) -> Tensor:
    leave_to_stock()
    x = x.widen()
    return ops.where(
        x > _LARGE, ops.log(x) + math.log(2), ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))
    )


@rules.rule("Atanh", (9, 22), reason=ONLY_TYPES)
def atanh(x: Tensor) -> Tensor:
    leave_to_stock()
    return (ops.log1p(x.widen()) - ops.log1p(-x.widen())) / 2
