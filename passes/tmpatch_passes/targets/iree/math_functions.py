"""The mathematical functions that IREE gets wrong."""

from __future__ import annotations

from tmpatch import Tensor
from tmpatch_passes.targets.iree.target import default


@default.fails(
    "Asinh",
    "IREE's formula cancels below -100",
    witness="(float[2] x = {-3000, -20000}) => (float[2] y) { y = Asinh(x) }",
)
def asinh(x: Tensor) -> bool:
    return True
