"""What stock gets right and wrong of the ops in `standard/padding.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tmpatch import Size, Tensor, ops
from tmpatch_passes.lib.axes import pads_by_axis
from tmpatch_passes.targets.linalg.common import are_constant
from tmpatch_passes.targets.linalg.target import linalg


def _pads_an_image(x: Tensor, pairs: Sequence[tuple[Size, Size]]) -> bool:
    """Whether only the last two of four static axes are padded, each by less than its size."""
    within = all((n < size) is True for size, pair in zip(x.shape, pairs) for n in pair)
    return x.rank == 4 and x.is_static and pairs[0] == pairs[1] == (0, 0) and within


@linalg.converts("Pad", versions=(11, 13, 18, 19, 21, 23, 24, 25))
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str
) -> bool:
    if x.dtype.is_unsigned or not are_constant(pads, axes) or pads.size == 0:
        return False
    # Stock passes the value through float64, which LLVM's JIT cannot round to bfloat16.
    if value is not None and (value.rank > 0 or (x.dtype is ops.BF16 and not value.is_constant)):
        return False
    pairs = pads_by_axis(x, pads, axes)
    if any(n < 0 for pair in pairs for n in pair):
        return False
    return mode == "constant" or (mode in ("edge", "reflect") and _pads_an_image(x, pairs))


linalg.fault(
    "Pad",
    "stock hangs on wrap, and needs constant pads for edge and reflect",
    witness="""(float[1,4] x, int64[4] p = {0, 1, 0, 2}) => (float[?,?] y) { y = Pad<mode="reflect">(x, p) }""",
    rule="pad",
)
linalg.fault(
    "Pad",
    "stock mishandles negative pads, and most forms of the modes other than constant",
    witness='(float[1,4] x) => (float[1,2] y) { y = Pad<pads=[0, -1, 0, -1], mode="edge">(x) }',
    rule="pad_by_attributes",
    opset=10,
)
linalg.fault(
    "CenterCropPad",
    "stock does not pad a dynamic dim, and needs the result's sizes in its type",
    witness="(float[n3,4] x, int64[2] s = {5, 2}) => (float[?,?] y) { y = CenterCropPad(x, s) }",
)
