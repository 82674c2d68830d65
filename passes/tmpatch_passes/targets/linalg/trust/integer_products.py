"""What stock gets right and wrong of the ops in `standard/integer_products.py`."""

from __future__ import annotations

from tmpatch import Tensor
from tmpatch_passes.lib.windows import Ints
from tmpatch_passes.targets.linalg.common import MICROSOFT
from tmpatch_passes.targets.linalg.target import linalg


def _are_scalars(*zeros: Tensor | None) -> bool:
    return all(zero is not None and zero.rank == 0 for zero in zeros)


@linalg.converts("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> bool:
    are_matrices = a.rank == b.rank == 2 and 0 not in a.shape + b.shape
    return are_matrices and _are_scalars(a_zero, b_zero) and not (a.is_constant and b.is_constant)


linalg.fault(
    "MatMulInteger",
    "stock reads uint8 as signed if there are no zero points, and takes those of rows for columns'",
    witness="(uint8[1,2] a = {200, 3}, uint8[2,1] b = {130, 7}) => (int32[1,1] y) { y = MatMulInteger(a, b) }",
)


@linalg.converts("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    pads: Ints,
) -> bool:
    pads_evenly = auto_pad == "NOTSET" and (not pads or pads[:2] == pads[2:])
    return x.rank == 4 and group == 1 and w.is_static and _are_scalars(x_zero, w_zero) and pads_evenly


linalg.fault(
    "ConvInteger",
    "stock lacks uneven pads, auto_pad and a zero point for each filter",
    witness="(uint8[1,1,3,3] x, uint8[1,1,2,2] w) => (int32[1,1,3,2] y) { y = ConvInteger<pads=[1,0,0,0]>(x, w) }",
)
linalg.fault(
    "QLinearMatMul",
    "stock fails on vectors and on batches that broadcast, and scales in another order",
    witness="""(uint8[3] a, float[2] s = {0.5, 0.25}, uint8[2] z, uint8[3,2] b, float t = {0.125}, uint8 o = {3})
        => (uint8[2] y) { y = QLinearMatMul(a, t, o, b, s, z, t, o) }""",
)
linalg.fault(
    "QLinearConv",
    "stock rounds otherwise, and lacks uneven pads and auto_pad",
    witness="""(uint8[1,1,3,3] x, uint8[1,1,2,2] w, float s = {0.125}, uint8 z = {3}) => (uint8[1,1,3,2] y)
        { y = QLinearConv<pads=[1,0,0,0]>(x, s, z, w, s, z, s, z) }""",
)
linalg.fault(
    "QLinearConv",
    "stock ignores channels_last",
    witness="""(uint8[1,3,3,2] x, uint8[1,2,2,2] w, float s = {0.125}, uint8 z = {3}) => (uint8[1,2,2,1] y)
        { y = com.microsoft.QLinearConv<channels_last=1>(x, s, z, w, s, z, s, z) }""",
    domain=MICROSOFT,
)
