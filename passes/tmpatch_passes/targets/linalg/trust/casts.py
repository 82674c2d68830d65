"""What stock gets right and wrong of the ops in `standard/casts.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor, ops
from tmpatch_passes.targets.linalg.target import linalg

_REASON = "stock cannot cast to wide unsigned types, and misconverts large floats to unsigned ones"


@linalg.converts("Cast", versions=(6, 9, 13, 19, 21, 23, 24, 25, 28))
@linalg.converts("CastLike")
def cast(x: Tensor, *, results: Sequence[Tensor]) -> bool:
    source, target = x.dtype, results[0].dtype
    if x.holds_sizes and not (target.is_integer and results[0].holds_sizes):
        return False
    if target.is_unsigned:
        return target is ops.U8 and not source.is_float
    return target is not ops.I16 and not (target is ops.BF16 and source is ops.F64)


linalg.fault(
    "Cast",
    _REASON,
    witness="(float[2] x = {40000, 3}) => (uint16[2] y) { y = Cast<to=4>(x) }",
    rule="cast",
    opset=21,
)
linalg.fault(
    "Cast",
    "stock drops a cast of a size that loses digits",
    witness="""(float[n3] x) => (float[?] y)
        { n = Shape(x) flag = Cast<to=9>(n) one = Cast<to=7>(flag) y = ConstantOfShape(one) }""",
    rule="cast",
    opset=21,
)
linalg.fault(
    "Cast",
    "stock cannot read a type given by name",
    witness='(float[1] x = {2}) => (double[1] y) <double[1] expected_y = {2}> { y = Cast<to="DOUBLE">(x) }',
    rule="cast_by_name",
)
linalg.fault(
    "CastLike",
    _REASON,
    witness="(float[2] x = {40000, 3}, uint16[1] like) => (uint16[2] y) { y = CastLike(x, like) }",
    opset=21,
)
linalg.fault(
    "FromBytes",
    "MLIR has no packed constants of narrow types",
    witness="""(float s) => (float[4] y) <int4[4] codes = {33, 67}> { y = DequantizeLinear(codes, s) }""",
    domain="tmpatch",
)
