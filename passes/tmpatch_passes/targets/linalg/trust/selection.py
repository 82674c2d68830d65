"""What stock gets right and wrong of the ops in `standard/selection.py`."""

from __future__ import annotations

from tmpatch import Tensor
from tmpatch_passes.targets.linalg.common import WIDE_TYPES
from tmpatch_passes.targets.linalg.target import linalg


@linalg.converts("TopK", versions=(10, 11, 24))
def top_k(x: Tensor, k: Tensor, *, sorted: int = 1) -> bool:
    return x.dtype in WIDE_TYPES and k.is_static and bool(sorted)


linalg.fault(
    "TopK",
    "stock sorts unsigned integers as signed, and does not lower sorted=0",
    witness="(uint8[3] x = {1, 200, 3}) => (uint8[1] y, int64[1] i) <int64[1] k = {1}> { y, i = TopK(x, k) }",
    rule="top_k",
)
linalg.fault(
    "TopK",
    "stock skips these opsets",
    witness="(float[3] x) => (float[1] y, int64[1] i) { y, i = TopK<k=1>(x) }",
    rule="top_k_by_attribute",
    opset=9,
)
linalg.fault(
    "NonZero",
    "stock crashes on an input that it can fold to a constant, which cannot be foreseen",
    witness="() => (int64[1,?] y) <float[2] x = {1, 2}> { y = NonZero(x) }",
)
linalg.fault(
    "Compress",
    "stock's decomposition does not lower",
    witness="(float[3] x, bool[3] c = {1, 0, 1}) => (float[?] y) { y = Compress(x, c) }",
    opset=11,
)
linalg.fault(
    "Unique",
    "stock crashes, or its loop does not lower",
    witness="(float[3] x = {2, 1, 2}) => (float[?] y) { y = Unique(x) }",
    opset=11,
)
linalg.fault(
    "NonMaxSuppression",
    "stock handles one batch and one class, and can hang",
    witness="""(float[1,2,4] b, float[1,2,2] s) => (int64[?,3] y) <int64[1] n = {2}>
        { y = NonMaxSuppression(b, s, n) }""",
)
