"""What stock gets right and wrong of the ops in `standard/softmax.py`."""

from __future__ import annotations

from tmpatch import Tensor
from tmpatch_passes.targets.linalg.target import linalg

linalg.converts_always("Softmax", "Hardmax", versions=13)


@linalg.converts("LogSoftmax", versions=13)
def log_softmax(x: Tensor) -> bool:
    return not x.dtype.is_half


linalg.fault(
    "LogSoftmax",
    "stock sums 16-bit floats in their own type",
    witness="(float16[20000] x) => (float16[20000] y) { y = LogSoftmax(x) }",
    rule="log_softmax",
)

for _op, _name in (("Softmax", "softmax"), ("LogSoftmax", "log_softmax"), ("Hardmax", "hardmax")):
    linalg.fault(
        _op,
        "before opset 13 it spans all axes from `axis` on, which stock skips or misreads",
        witness=f"(float[n2,n3,4] x) => (float[n2,n3,4] y) {{ y = {_op}<axis=1>(x) }}",
        rule=f"{_name}_of_flattened",
    )
