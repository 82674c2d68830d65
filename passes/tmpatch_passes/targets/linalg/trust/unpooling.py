"""What stock gets right and wrong of the ops in `standard/unpooling.py`."""

from __future__ import annotations

from tmpatch_passes.targets.linalg.target import linalg

linalg.fault(
    "Col2Im",
    "stock converts only the 2-D form, and does not lower that to linalg",
    witness="(float[1,4,4] x, int64[2] image = {3, 3}, int64[2] block = {2, 2}) => (float[1,1,3,3] y)"
    " { y = Col2Im(x, image, block) }",
)
linalg.fault(
    "MaxUnpool",
    "stock counts indices within each plane, and takes neither output_shape nor dynamic sizes",
    witness="(float[1,2,1] x, int64[1,2,1] i = {1, 2}) => (float[1,2,2] y)"
    " { y = MaxUnpool<kernel_shape=[2]>(x, i) }",
)
