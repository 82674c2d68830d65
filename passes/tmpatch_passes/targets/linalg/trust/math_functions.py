"""What stock gets right and wrong of the ops in `standard/math_functions.py`."""

from __future__ import annotations

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.common import NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg

linalg.converts_always("Sinh", "Cosh", "Asinh", "Acosh", "Atanh")


@linalg.converts("Abs")
def absolute(x: Tensor) -> bool:
    return not x.dtype.is_unsigned


linalg.fault(
    "Abs",
    "stock takes unsigned integers as signed",
    witness="(uint8[2] x = {200, 9}) => (uint8[2] y) { y = Abs(x) }",
)


@linalg.converts("Erf")
def erf(x: Tensor) -> bool:
    return x.dtype in (ops.F32, ops.F16)


linalg.fault(
    "Erf",
    "stock skips opset 9, and its CPU pipeline has no erf for float64 or bfloat16",
    witness="(double[2] x) => (double[2] y) { y = Erf(x) }",
)


@linalg.converts("Exp", "Log", "Sqrt", "Floor", "Ceil", "Round", "Tanh", "Sigmoid", "Neg")
@linalg.converts("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")
def on_floats(x: Tensor) -> bool:
    return x.dtype.is_float


linalg.fault(
    "Neg",
    "stock negates integers through a float",
    witness="(int32[1] x = {2147483647}) => (int32[1] y) { y = Neg(x) }",
)


@linalg.converts("Sign")
def sign(x: Tensor) -> bool:
    return x.dtype.kind == "signed"


linalg.fault(
    "Sign",
    "stock turns NaN into a number",
    witness="(float[2] x = {nan, -2}) => (float[2] y) { y = Sign(x) }",
)
linalg.fault(
    "Reciprocal",
    "stock aborts at run time on 0 and NaN",
    witness="(float[2] x = {0, 2}) => (float[2] y) { y = Reciprocal(x) }",
)
linalg.fault(
    "Erfc",
    NO_CONVERTER,
    witness="(float[1] x = {1}) => (float[1] y) <float[1] expected_y = {0.15729921}> { y = Erfc(x) }",
    opset=15,
)
linalg.fault("Log1p", NO_CONVERTER, witness="(float[1] x = {2}) => (float[1] y) { y = Log1p(x) }")
linalg.fault("Expm1", NO_CONVERTER, witness="(float[1] x = {2}) => (float[1] y) { y = Expm1(x) }")

for _op, _opset in (("Exp", 1), ("Floor", 11), ("Ceil", 11)):
    linalg.fault(
        _op,
        "stock skips old opsets",
        witness=f"(float[2] x = {{-1.5, 2.25}}) => (float[2] y) {{ y = {_op}(x) }}",
        opset=_opset,
    )
