"""What stock gets right and wrong of the ops in `standard/gather.py`."""

from __future__ import annotations

from tmpatch import Tensor
from tmpatch_passes.targets.linalg.target import linalg

linalg.converts_always("Gather", "GatherElements")

linalg.fault(
    "GatherElements",
    "stock skips opset 11",
    witness="(float[3] x, int64[2] i = {2, 0}) => (float[2] y) { y = GatherElements(x, i) }",
    opset=11,
)


@linalg.converts("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> bool:
    return x.shape[:batch_dims] == indices.shape[:batch_dims]


linalg.fault(
    "GatherND",
    "stock fails where only one operand has a static batch",
    witness="(float[n2,3,n4] x, int64[2,1] i = {0, 1}) => (float[2,n4] y) { y = GatherND<batch_dims=1>(x, i) }",
    opset=13,
)
