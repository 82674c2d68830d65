"""The nodes that stock takes to StableHLO rightly."""

from __future__ import annotations

from tmpatch import Tensor, ops
from tmpatch_passes.targets.dataflow.trust.converters import trust_stock
from tmpatch_passes.targets.stablehlo.target import stablehlo

_SUMS_IN_HALVES = "stock lets it sum in 16 bits, where 2048 + 1 is 2048"

trust_stock(
    stablehlo,
    (ops.F16, ops.BF16, ops.F32, ops.F64),
    also=(
        *("Div", "Sqrt", "Floor", "Ceil", "Round", "Relu", "PRelu", "IsInf"),
        *("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
    ),
    otherwise="stock builds it from ops that it cannot lower to StableHLO, or lowers wrongly",
)


def _long_sum(op: str, a: str, b: str, y: str) -> str:
    return f"(float16[{a}] a, float16[{b}] b) => (float16[{y}] y) {{ p = Abs(a) q = Abs(b) y = {op}(p, q) }}"


@stablehlo.fails("MatMul", _SUMS_IN_HALVES, witness=_long_sum("MatMul", "1,9000", "9000,1", "1,1"))
@stablehlo.fails("Gemm", _SUMS_IN_HALVES, witness=_long_sum("Gemm", "1,9000", "9000,1", "1,1"))
@stablehlo.fails("Conv", _SUMS_IN_HALVES, witness=_long_sum("Conv", "1,9000,1,1", "1,9000,1,1", "1,1,1,1"))
def is_half(x: Tensor) -> bool:
    return x.dtype.is_half
