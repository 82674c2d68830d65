"""What stock gets right and wrong of the ops in `standard/cumulative.py`."""

from __future__ import annotations

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.common import NO_CONVERTER
from tmpatch_passes.targets.linalg.target import linalg


@linalg.converts("CumSum")
def cum_sum(x: Tensor, axis: Tensor, *, exclusive: int) -> bool:
    return axis.is_constant and not exclusive and x.dtype in (ops.F32, ops.F64, ops.I64)


linalg.fault(
    "CumSum",
    "stock subtracts to make a sum exclusive, which turns infinity into NaN, and needs a constant axis",
    witness="(float[2] x = {1, inf}) => (float[2] y) <int64 a = {0}> { y = CumSum<exclusive=1>(x, a) }",
)
linalg.fault(
    "CumProd", NO_CONVERTER, witness="(float[3] x) => (float[3] y) <int64 a = {0}> { y = CumProd(x, a) }"
)
linalg.fault("LogCumSumExp", NO_CONVERTER, witness="(float[3] x) => (float[3] y) { y = LogCumSumExp(x) }")
