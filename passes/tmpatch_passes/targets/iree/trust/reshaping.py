"""The changes of shape that IREE gets wrong."""

from __future__ import annotations

from tmpatch import Tensor
from tmpatch_passes.lib.axes import have_known_signs
from tmpatch_passes.targets.iree.target import iree


@iree.fails(
    "Reshape",
    "IREE takes a -1 that only a run shows for a size",
    witness="(float[2,6] x, int64[2] s = {-1, 4}) => (float[?,?] y) { y = Reshape(x, s) }",
    rule="reshape",
)
def reshape(x: Tensor, shape: Tensor) -> bool:
    return not (shape.is_static and have_known_signs(shape.ints()))
