"""What stock gets right and wrong of the ops in `standard/constants.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Tensor
from tmpatch_passes.targets.linalg.common import WIDE_TYPES
from tmpatch_passes.targets.linalg.target import linalg


def _is_small(x: Tensor) -> bool:
    """Stock passes some integers through a double."""
    return x.dtype.is_float or abs(int(x.numpy().flat[0])) < 2**31


@linalg.converts("Constant")
def constant(*, value_ints: list[int] | None, value_floats: list[float] | None) -> bool:
    return value_floats is None and value_ints != []


linalg.fault(
    "Constant",
    "stock does not convert value_floats, and mistypes an unsigned constant that is returned",
    witness="() => (uint8[2] y) { y = Constant<value=uint8[2] {200, 1}>() }",
)


@linalg.converts("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Tensor | None) -> bool:
    fills_right = value is None or (not value.dtype.is_unsigned and _is_small(value))
    return shape.is_static and shape.size != 0 and fills_right


linalg.fault(
    "ConstantOfShape",
    "stock mistypes the unsigned constant that it folds to, and is not trusted with large integers",
    witness="() => (uint8[2] y) <int64[1] s = {2}> { y = ConstantOfShape<value=uint8[1] {200}>(s) }",
)
linalg.fault(
    "Fill",
    "MLIR has no attributes of narrow types",
    witness="""(int64[1] n = {2}) => (float[?] y)
        { codes = ConstantOfShape<value = int4[1] {3}>(n) y = Cast<to=1>(codes) }""",
    domain="tmpatch",
)


@linalg.converts("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> bool:
    if not start.dtype.is_integer:
        return False
    count = -((start.item() - limit.item()) // delta.item())
    return (count < 0) is False


linalg.fault(
    "Range",
    "stock gives a negative size where the limit is before the start, and fails on 16-bit floats",
    witness="(int32 a = {5}, int32 b = {1}, int32 d = {2}) => (int32[?] y) { y = Range(a, b, d) }",
)


@linalg.converts("EyeLike")
def eye_like(x: Tensor, *, k: int, results: Sequence[Tensor]) -> bool:
    is_inside = k == 0 or (x.is_static and bool(-x.shape[0] < k < x.shape[1]))
    return is_inside and results[0].dtype in WIDE_TYPES


linalg.fault(
    "EyeLike",
    "stock mishandles diagonals that may lie outside the matrix, and several element types",
    witness="(float[2,3] x) => (uint32[2,3] y) { y = EyeLike<k=1, dtype=12>(x) }",
)
